#!/usr/bin/env bats
# Inside a real Grid Engine.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load ../e2e/common
load ../e2e/lab

setup_file() {
    ((EUID == 0)) || return 0
    start_lab 4
    "$PROJECT/tests/tools/lab-grid-engine" 3>&-
}

grid() { lab run head env SGE_ROOT=/home/sge "$@"; }

# in_job SCRIPT [QSUB_OPTION...]: runs it in the home that all hosts share, and prints its output.
in_job() {
    local result=0
    printf 'cd; PATH=$HOME:$PATH\n%s\n' "$1" >job
    rm -f "$(home head)/output"
    grid qsub -sync y -j y -o /home/lab/output "${@:2}" job >/dev/null || result=$?
    cat "$(home head)/output"
    return "$result"
}

# Two slots on each of three nodes, so that the host file has counts and one node is left over.
THREE_NODES=(-pe spread 6 -q 'all.q@node[124]')

@test "with no host option a parallel job's nodes are used" {
    random_file file 3000000
    cp file "$(home head)/"
    run -0 in_job 'relaycp push file /srv/' "${THREE_NODES[@]}"
    assert_output --regexp '^ok +node\[1-2,4\] '
    assert_on_nodes file 1 2 4
    [[ ! -e $(srv node3)/file ]]
}

@test "a job that is not parallel names no hosts" {
    run -2 in_job 'relaycp hosts'
    assert_output --partial 'no hosts; name them with -w'
}

@test "qrsh -inherit takes the place of ssh where the nodes let nobody in" {
    random_file file 3000000
    cp file "$(home head)/"
    rm -rf "$(home head)/.cache"
    mv "$(home head)/.ssh/authorized_keys" keys
    run in_job 'relaycp push file /srv/
        relaycp push -e "qrsh -inherit" file /srv/' "${THREE_NODES[@]}"
    mv keys "$(home head)/.ssh/authorized_keys"
    assert_success
    assert_line --regexp '^failed +node.*Permission denied'
    assert_line --regexp '^ok +node\[1-2,4\] '
    assert_on_nodes file 1 2 4
}

@test "qdel leaves no process" {
    local node
    in_job 'relaycp run -e "qrsh -inherit" -- sh -c "touch /srv/began; sleep 1234"' "${THREE_NODES[@]}" 3>&- &
    for node in node{1,2,4}; do eventually test -e "$(srv "$node")/began"; done
    grid qdel -u lab
    wait $! || true
    eventually lab_is_idle
}
