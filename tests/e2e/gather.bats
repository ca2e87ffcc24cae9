#!/usr/bin/env bats
# gather and allgather.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# make_shards COUNT [BYTES]: each host has a shard of its own in `step`, and all have one file.
make_shards() {
    local index
    mkdir -p whole/ranks
    random_file whole/common 200000
    for ((index = 1; index <= $1; index++)); do
        mkdir -p "hosts/n$index/step/ranks"
        random_file "whole/ranks/$index" "${2:-300000}"
        cp -p whole/common "hosts/n$index/step/"
        cp -p "whole/ranks/$index" "hosts/n$index/step/ranks/"
    done
}

assert_whole() {
    local folder
    for folder; do diff -r whole "$folder" || return; done
}

has_staged() { [[ -n $(find "$1" -path '*/.relaycp-*.part*' -type f -size +"${2:-0}" 2>/dev/null) ]]; }

@test "gather puts each host's files in a folder of its name, as rsync would" {
    for host in 1 2 3; do
        mkdir -p "hosts/n$host"
        "$PROJECT/tests/tools/random-tree" "$host" "hosts/n$host/job" "hosts/n$host/other"
    done
    run -0 on 3 gather job other logs
    run -0 on 3 gather job/ contents
    for host in n{1..3}; do
        assert_same_tree "hosts/$host/job" "logs/$host/job"
        assert_same_tree "hosts/$host/other" "logs/$host/other"
        assert_same_tree "hosts/$host/job" "contents/$host"
    done
    assert_nothing_hidden .
}

@test "gather takes one file from many hosts, and a host that lacks it fails alone" {
    for host in n{1..40}; do
        mkdir -p "hosts/$host"
        echo "$host" >"hosts/$host/out.log"
    done
    rm hosts/n7/out.log
    run -1 on 40 gather out.log logs
    assert_line --regexp '^failed +n7 +out.log: No such file'
    for host in n{1..6} n{8..40}; do assert_equal "$(<"logs/$host/out.log")" "$host"; done
    [[ ! -e logs/n7 ]]
}

@test "gather --merge moves a file that several hold once, and deletes nothing" {
    make_shards 4
    mkdir merged
    echo mine | tee merged/mine >whole/mine
    run -0 --separate-stderr on 4 gather --json --merge step/ merged
    assert_whole merged
    assert_equal "$(field '[.bytes, ([.hosts[].bytes_given] | add)] | unique[]')" $((200000 + 4 * 300000))
}

@test "allgather gives every host every file, and then has nothing to do" {
    make_shards 4
    rm -r hosts/n2/step whole/ranks/2
    ln hosts/n3/step/ranks/3 hosts/n3/step/twin
    ln whole/ranks/3 whole/twin
    mkdir whole/empty hosts/n4/step/empty
    ln -s common hosts/n1/step/link
    ln -s common whole/link
    run -0 on 4 allgather step
    assert_whole hosts/n{1..4}/step
    for host in n{2..4}; do assert_same_tree hosts/n1/step "hosts/$host/step"; done
    assert_equal "$(stat -c %h hosts/n2/step/twin)" 2
    run -0 on 4 allgather step
    assert_output --regexp '^ok +n\[1-4\] +nothing had to be sent'
    assert_nothing_hidden
}

@test "allgather spreads a lone file, and refuses a path that no host has" {
    mkdir -p hosts/n2
    random_file hosts/n2/model 100000
    run -0 on 3 allgather model
    assert_copies 3 hosts/n2/model model
    run -2 on 3 allgather nothing
    assert_line 'relaycp: nothing: none of the hosts has it'
}

@test "a path with two contents is named with its hosts, and all else is done" {
    make_shards 4
    echo one | tee hosts/n1/step/clash >hosts/n3/step/clash
    touch -d '2026-03-01 14:05:09 UTC' hosts/n{1,3}/step/clash
    echo two >hosts/n2/step/clash
    mkdir hosts/n1/step/kind
    echo inside >hosts/n1/step/kind/file
    ln -s /tmp hosts/n2/step/kind
    run -3 on 4 gather --merge step/ merged
    assert_line --regexp '^differs +n\[1,3\] +clash: version 1 of 2, a file of 4 B from 2026-03-01 14:05:09 UTC with XXH128 '"$(echo one | xxh128sum | cut -c -32)"
    assert_line --regexp '^differs +n2 +clash: version 2 of 2'
    assert_line --regexp '^differs +n2 +kind: version 2 of 2, a symbolic link to /tmp$'
    assert_whole merged
    run -3 --separate-stderr on 4 allgather --json step
    assert_equal "$(field '.findings[] | "\(.path) \(.kind) \(.hosts | join(","))"' | xargs)" \
        'clash version n1,n3 clash version n2 kind version n1 kind version n2'
    assert_equal "$(statuses)" 'differs differs differs ok'
    assert_equal "$(cat hosts/n{1..3}/step/clash | xargs)" 'one two one'
    assert_whole hosts/n4/step
    diff -r whole/ranks hosts/n2/step/ranks
}

@test "--dry-run lists what would move, and --ignore leaves files out" {
    make_shards 2
    echo noise >hosts/n1/step/x.log
    before=$(find hosts -printf '%p %C@\n')
    run -0 on 2 allgather -n --ignore '*.log' step
    assert_equal "$(grep ^send <<<"$output" | xargs)" 'send n2 ranks/1: missing send n1 ranks/2: missing'
    run -0 on 2 gather -n --merge --ignore '*.log' step/ merged
    assert_line --regexp '^send +n2 +ranks/2: missing$'
    refute_output --partial x.log
    assert_equal "$(find hosts -printf '%p %C@\n')" "$before"
    [[ ! -e merged ]]
    run -0 on 2 allgather --ignore '*.log' step
    assert_whole hosts/n2/step
}

@test "a lost host costs only what no other holds, which is named" {
    for command in 'allgather step' 'gather --merge step/ merged'; do
        rm -rf hosts whole
        make_shards 4 "$MIB"
        cp -p whole/ranks/3 hosts/n3/step/ranks/kept
        cp -p whole/ranks/3 hosts/n4/step/ranks/kept
        mv whole/ranks/{3,kept}
        read -ra words <<<"$command"
        start_on 4 "${words[0]}" --bwlimit 1M "${words[@]:1}"
        eventually has_staged .
        kill -KILL "$(agent_of n3)"
        await_job
        assert_failure 1
        assert_equal "$(grep ^lost <<<"$output" | xargs)" 'lost n3 ranks/3: no other host has it'
        assert_line --regexp '^failed +n3 '
        if [[ -e merged ]]; then assert_whole merged; else assert_whole hosts/n{1,2,4}/step; fi
        assert_nothing_hidden hosts/n{1,2,4}
    done
}

@test "a host whose file changes while it is gathered fails alone" {
    make_shards 3 "$MIB"
    start_on 3 gather --bwlimit 1M step/ logs
    eventually has_staged logs
    echo shorter >hosts/n3/step/ranks/3
    await_job
    assert_failure 1
    assert_line --regexp '^failed +n3 +step/ranks/3: changed while it was being sent'
    assert_line --regexp '^lost +n3 +ranks/3: was not gathered$'
    assert_equal "$(ls -A logs)" $'n1\nn2'
    for host in n1 n2; do assert_same_tree "hosts/$host/step" "logs/$host"; done
}

@test "hosts whose files all keep changing cost one more pass, not one each" {
    make_shards 6 "$MIB"
    start_on 6 gather -v --bwlimit 1M step/ logs
    eventually has_staged logs
    kill -STOP "$job"
    for host in {2..6}; do echo shorter >"hosts/n$host/step/ranks/$host"; done
    kill -CONT "$job"
    await_job
    assert_failure 1
    assert_equal "$(grep -c '^failed .*changed while it was being sent' <<<"$output")" 5
    assert_equal "$(grep -c 'beginning again' <<<"$output")" 1
    assert_same_tree hosts/n1/step logs/n1
}

@test "a log that grows is gathered as far as it was listed, unless its start changes too" {
    make_shards 1 $((2 * MIB))
    start_on 1 gather --bwlimit 1M step/ logs
    eventually has_staged logs/ 512k
    echo more >>hosts/n1/step/ranks/1
    await_job
    assert_success
    assert_line 'relaycp: warning: n1: skipped step/ranks/1: what was added to it after it had been listed'
    assert_whole logs/n1
    start_on 1 gather --bwlimit 1M step/ again
    eventually has_staged again/ 512k
    flip_byte hosts/n1/step/ranks/1 9
    echo more >>hosts/n1/step/ranks/1
    await_job
    assert_failure 1
    assert_line --regexp '^failed +n1 +step/ranks/1: changed while it was being sent'
}

@test "allgather keeps a file that is made under one of the new names meanwhile" {
    for option in --no-sync --atomic; do
        rm -rf hosts whole
        make_shards 2
        start_paused n1 finish 2 allgather "$option" step
        echo mine >hosts/n1/step/ranks/2
        resume_job
        assert_failure 1
        assert_line --regexp '^failed +n1 .*step/ranks/2: something else changed it'
        assert_equal "$(<hosts/n1/step/ranks/2)" mine
    done
}

@test "allgather leaves the modes of what a host has, and a new folder has its mode at once" {
    for option in --no-sync --atomic; do
        rm -rf hosts whole
        make_shards 3
        rm hosts/n3/step/common
        chmod 700 hosts/n2/step{,/ranks}
        chmod 600 hosts/n2/step/common
        run -0 on 3 allgather "$option" step
        assert_whole hosts/n{1..3}/step
        assert_equal "$(stat -c %a hosts/n2/step{,/ranks,/common} | xargs)" '700 700 600'
    done
    rm -r hosts/n{1,3}/step
    start_paused n1 prepare 2 allgather step
    assert_equal "$(stat -c %a hosts/n1/step)" 700
    resume_job
    assert_success
}

@test "content that changes after it was listed is neither spread nor overwritten" {
    make_shards 3
    rm hosts/n3/step/common
    start_paused n2 prepare 3 allgather --json step
    flip_byte hosts/n2/step/common 9
    cp hosts/n2/step/common changed
    resume_job
    assert_failure 1
    assert_equal "$(statuses)" 'ok failed ok'
    cmp changed hosts/n2/step/common
    cmp whole/common hosts/n1/step/common
}

@test "with --atomic a lost host stops all, and else each switches in one step" {
    make_shards 3 "$MIB"
    before=$(find hosts/n{1,2}/step -type f | sort)
    start_on 3 allgather --atomic --bwlimit 1M step
    eventually has_staged hosts/n2
    kill -KILL "$(agent_of n3)"
    await_job
    assert_failure 1
    assert_line --regexp '^failed +n\[1-2\] +not switched, because n3 failed'
    assert_equal "$(find hosts/n{1,2}/step -type f ! -name '.relaycp-*' | sort)" "$before"
    folder=$(stat -c %i hosts/n1/step)
    run -0 on 3 allgather --atomic step
    assert_whole hosts/n{1..3}/step
    [[ $(stat -c %i hosts/n1/step) != "$folder" ]]
    run -0 on 3 gather --atomic step/ logs
    assert_whole logs/n{1..3}
    assert_nothing_hidden .
}

@test "an interrupted allgather or gather resumes" {
    make_shards 2 $((3 * MIB))
    start_on 2 allgather --bwlimit 1M step
    eventually has_staged hosts/n2 1024k
    kill -TERM "$job"
    await_job
    assert_failure 143
    run -0 --separate-stderr on 2 allgather --json step
    assert_equal "$stderr" ''
    (($(field '.hosts[1].bytes_sent') < 3 * MIB))
    assert_whole hosts/n{1,2}/step
    start_on 2 gather --bwlimit 1M step/ logs
    eventually has_staged logs 1024k
    kill -TERM "$job"
    await_job
    run -0 --separate-stderr on 2 gather --json step/ logs
    (($(field '[.hosts[].bytes_sent] | add') < $(field .bytes)))
    assert_whole logs/n{1,2}
}

@test "a host whose disk is full still gives its files" {
    require_root
    mkdir -p hosts/n2
    mount -t tmpfs -o size=2M small hosts/n2
    make_shards 3 "$MIB"
    run -1 --separate-stderr on 3 allgather --json step
    assert_equal "$(statuses)" 'ok failed ok'
    assert_whole hosts/n{1,3}/step
}

@test "a folder here that cannot be written, or that lies in a source, gives status 2" {
    make_shards 2
    touch file
    run -2 on 2 gather step file
    assert_line 'relaycp: file: is a file, not a folder'
    run -2 on 2 gather step hosts/n1/step/logs
    assert_output --partial 'is the source itself'
    [[ ! -e hosts/n1/step/logs ]]
    mkdir -p logs/n2/common/old
    run -2 on 2 gather step/ logs
    assert_line 'relaycp: logs/n2/common: is a folder that is not empty, where the source has a file; move it away first'
    for folder in - n2:logs; do
        run -2 on 2 gather step "$folder"
        assert_output --partial 'gather writes to a folder on this machine'
    done
}

@test "as root, gather makes no device, set-id file or capability for a host" {
    require_root
    mkdir -p hosts/n1/job
    cp /bin/true hosts/n1/job/program
    chmod 6755 hosts/n1/job/program
    setfattr -n security.capability -v 0sAQAAAoAAAAAAAAAAAAAAAAAAAAA= hosts/n1/job/program
    setfattr -n user.colour -v red hosts/n1/job/program
    mknod hosts/n1/job/disk b 8 0
    for option in --quick --merge; do
        rm -rf logs
        run -0 on 1 gather "$option" job/ logs
        assert_line 'relaycp: warning: skipped disk: a device'
        assert_equal "$(find logs ! -type d -printf '%f %y %m')" 'program f 755'
        assert_equal "$(getfattr -Rm - logs | grep '^[su]')" user.colour
    done
}

@test "gather writes nothing outside its folder, whatever a host lists" {
    mkdir -p hosts/n{1,2}/job outside work
    echo good >hosts/n1/job/good
    cp "$BUILD/tests/faulty-relaycp" "$WORK/bin/relaycp"
    for name in .. ../../outside/x "$PWD/outside/x" .relaycp-00000000.lock; do
        rm -rf hosts/n2/job/* work/logs
        placeholder=${name//?/Z}
        echo bad >"hosts/n2/job/$placeholder"
        wrap_host n2 "env LISTED_NAME=$placeholder LISTED_AS=$name"
        run -1 --separate-stderr on 2 gather --json --agent ./agent job/ work/logs
        assert_equal "$(statuses)" 'ok failed'
        assert_regex "$(field '.hosts[1].error')" 'list of files'
        assert_equal "$(find work outside -type f)" work/logs/n1/good
    done
    # A link from one gather, or from another host, is never written through.
    rm -r hosts/n2/job/* work/logs
    ln -s "$PWD/outside" hosts/n2/job/way
    on 2 gather job/ work/logs
    on 2 gather --merge job/ work/merged
    rm hosts/n2/job/way
    mkdir hosts/n2/job/way
    echo bad >hosts/n2/job/way/x
    on 2 gather job/ work/logs
    on 2 gather --merge job/ work/merged
    assert_equal "$(ls outside)" ''
}

@test "gather takes no manifest but the launcher's own" {
    make_shards 2
    cp "$BUILD/tests/faulty-relaycp" "$WORK/bin/relaycp"
    WRONG_PREAMBLE=1 run -2 on 2 gather step logs
    assert_line 'relaycp: the list of files is not the one that the launcher has made'
    [[ ! -e logs ]]
}

@test "equal lists travel once" {
    mkdir data
    seq 50 | split -l 1 - data/small
    on 4 push data .
    rm hosts/n3/data/smallaa
    run -0 on 4 allgather -v data
    assert_equal "$(grep -c 'has sent its list' <<<"$output")" 2
    assert_same_tree data hosts/n3/data
}
