#!/usr/bin/env bats
# The guide's commands, on a cluster with ssh, Slurm and a shared home. tests/systems/guide.bats has
# those that need conda, Docker, Kubernetes or PyTorch.
# shellcheck disable=SC2016,SC2030,SC2031,SC2034,SC2154
# bats file_tags=lab

load common
load lab
load slurm
load guide

setup_file() {
    ((EUID == 0)) || return 0
    start_lab 4
    share_home
    start_slurm
}

# Goes to the shared home, which gets a new dataset.
go_home() {
    cd "$(home head)" || return
    at_home 'rm -rf dataset; mkdir -p dataset/sub; for name in a b sub/c; do head -c 300K /dev/urandom >dataset/$name; done'
}

# new_step NAME [OLDER]: a checkpoint, in which one of two shards differs a little from the older one's.
new_step() {
    if [[ -n ${2:-} ]]; then
        at_home "cp -a $2 $1; echo $1 | dd of=$1/tuned conv=notrunc status=none"
    else
        at_home "mkdir $1; for name in frozen tuned; do head -c 2M /dev/urandom >$1/\$name; done"
    fi
}

@test "every block of the guide is run by a test" {
    awk '/^## / { heading = substr($0, 4); number = 0 } /^```./ { print heading ":" ++number }' \
        "$PROJECT/docs/guide.md" | sort >"$WORK/blocks"
    grep -ohP "(follow|guide_block) '\K[^']+'( [0-9]+)+" "$BATS_TEST_FILENAME" "$PROJECT/tests/systems/guide.bats" |
        awk -F "'" '{ count = split($2, numbers, " "); for (i = 1; i <= count; i++) print $1 ":" numbers[i] }' |
        sort -u | diff "$WORK/blocks" -
    (($(wc -l <"$WORK/blocks") > 20))
}

@test "before you start" {
    run -0 follow 'Before you start' 1
    assert_line "node[1-4]: $(uname -r)"
}

@test "a dataset in a Slurm job" {
    go_home
    guide_block 'A dataset in a Slurm job' 1 >job.sh
    printf '#!/bin/sh\ndiff -r "$1" dataset && echo trained\n' >train
    chmod +x train
    at_home 'sbatch --wait --output log job.sh' || fail "$(<log)"
    assert_equal "$(grep -c '^trained$' log)" 4
    assert_everywhere dataset dataset
    for node in node{1..4}; do rm -r "$(srv "$node")/dataset"; done
    tar --zstd -cf dataset.tar.zst dataset
    run -0 follow 'A dataset in a Slurm job' 2
    refute_output --partial warning
    assert_everywhere dataset dataset
    assert_everywhere dataset unpacked/dataset
}

@test "a model from a hub, whose stand-in also plays the bucket" {
    mkdir -p files/models/org/model/main files/bucket/llama
    random_file files/models/org/model/main/weights 50000
    random_file files/bucket/llama/weights 50000
    cp "$PROJECT/tests/stand_ins/server.py" .
    SETTINGS=(HF_ENDPOINT=http://127.0.0.1:8000 AWS_ENDPOINT_URL=http://127.0.0.1:8000)
    at_home "python3 /srv/server.py /srv 8000 & trap 'kill \$!' EXIT
        until [ -s /srv/ports ]; do sleep 0.05; done
        $(guide_block 'A model from a hub' 1; guide_block 'A model from a hub' 2; guide_block 'A model from a hub' 3)"
    assert_everywhere files/models/org/model/main model
    assert_everywhere files/bucket/llama llama
    cmp files/models/org/model/main/weights "$(srv node4)"/hub/models--org--model/snapshots/*/weights
}

@test "the next checkpoint" {
    go_home
    new_step step-1000
    for step in 2 3 4; do new_step "step-${step}000" "step-$((step - 1))000"; done
    cp -a step-4000 "$(srv node1)/"
    follow 'The next checkpoint' 1 2
    assert_everywhere step-2000 serving
    assert_equal "$(stat -c %h "$(srv node4)/step-2000/frozen")" 2
    run -0 follow 'The next checkpoint' 3
    assert_output --regexp 'of which [0-9]+ B had to be sent'
    follow 'The next checkpoint' 4
    for step in step-{1..4}000; do assert_everywhere "$step" "$step"; done
}

@test "sharded checkpoints" {
    go_home
    for node in node{1..4}; do
        lab run "$node" sh -c "mkdir step-9000 logs; head -c 1M /dev/urandom >step-9000/$node; echo $node >logs/out"
    done
    follow 'Sharded checkpoints' 1 2 3
    assert_equal "$(cd checkpoints/step-9000 && echo *)" 'node1 node2 node3 node4'
    assert_everywhere checkpoints/step-9000 step-9000
    assert_equal "$(cat logs/node{1,4}/out | xargs)" 'node1 node4'
}

@test "a venv, whose scripts work only at the same path" {
    go_home
    /usr/bin/python3 "$PROJECT/lib/python/build_backend.py" "$BUILD/wheel-parts" .
    echo ./relaycp-*.whl >requirements.txt
    SETTINGS=(PIP_NO_INDEX=1 PIP_DISABLE_PIP_VERSION_CHECK=1)
    run -0 follow 'A conda environment or venv' 1
    assert_line --regexp '^node\[1-4\]: relaycp +[0-9]'
    lab run node2 mv envs elsewhere
    run ! lab run node2 env elsewhere/train/bin/pip --version
}

@test "a container image that is a file" {
    go_home
    random_file app.sif "$MIB"
    follow 'A container image' 2
    assert_everywhere app.sif app.sif
}

@test "checking and mending copies" {
    go_home
    follow 'Checking and mending copies' 3
    flip_byte "$(srv node3)/dataset/sub/c" 7
    run -0 follow 'Checking and mending copies' 1
    assert_line --regexp '^differs node3 +dataset/sub/c'
    assert_everywhere dataset dataset
    flip_byte "$(srv node2)/dataset/b" 7
    run -0 follow 'Checking and mending copies' 2
    assert_line --regexp '^mended +node2 +b'
    assert_everywhere dataset dataset
    for node in node{1..3}; do rm "$(srv "$node")/dataset/a"; done
    run -0 follow 'Checking and mending copies' 4 5
    assert_line --regexp '^mended +node\[1-3\] +dataset/a'
    assert_line --regexp '^ok +node\[1-4\] +cleaned'
    assert_everywhere dataset dataset
}

@test "coming from rsync, pdsh and sbcast" {
    go_home
    follow 'Coming from rsync' 1
    assert_same_tree dataset "$(srv node4)/dataset"
    run -0 follow 'Coming from pdsh and clush' 1
    assert_line 'node[1-2,4]: 1'
    assert_line "node[1-4]: $(uname -r)"
    printf '#!/bin/sh\nuntil [ -e /srv/go ]; do sleep 0.05; done; echo alive\n' >server
    chmod +x server
    follow 'Coming from pdsh and clush' 2
    for node in node{1..4}; do touch "$(srv "$node")/go"; done
    eventually grep -q alive "$(srv node4)/server.log"
    random_file model.bin "$MIB"
    guide_block 'Coming from sbcast' 1 >job.sh
    at_home 'salloc -Q -N4 sh job.sh'
    assert_everywhere model.bin model.bin
}

@test "every option that the guide's tables give for relaycp exists" {
    for command in $(subcommands); do options_in_help "$command"; done | sort -u >"$WORK/known"
    sed 's/\\|//g' "$PROJECT/docs/guide.md" | awk -F '|' '/^These mean the same/, /^$/ { print }
        /^\|/ && /\| relaycp \|/ { for (i = 1; i <= NF; i++) if ($i == " relaycp ") column = i }
        /^\|/ { print $column }' | grep -oP '(?<=[` ])--[a-z][a-z0-9-]*' | sort -u >"$WORK/named"
    assert_equal "$(comm -13 "$WORK/known" "$WORK/named")" ''
    (($(wc -l <"$WORK/named") > 15))
}
