#!/usr/bin/env bats
# libfabric over TCP, which needs no device. tests/rdma has what does.
# shellcheck disable=SC2030,SC2031,SC2154

load common

@test "fabric:tcp passes the conformance suite" {
    run -0 "$BUILD/tests/unit/test_pair" 127.0.0.1 fabric:tcp
}

@test "a provider with nothing to sleep on carries a folder" {
    mkdir folder
    random_file folder/large $((40 * MIB))
    seq 300 | split -l 1 - folder/small
    run -0 on 3 push -v --transport fabric:net --schedule tree folder .
    assert_output --partial 'n1: fabric:net uses net on lo'
    assert_output --partial 'tree over fabric:net'
    for host in n1 n2 n3; do assert_same_tree folder "hosts/$host/folder"; done
}

@test "over fabric:tcp, a killed agent costs only its host" {
    random_file file $((64 * MIB))
    start_fed 4 push --transport fabric:tcp - copy
    head -c 32M file >&4
    await_blocks n{1..4}
    kill -KILL "$(agent_of n2)"
    tail -c 32M file >&4
    exec 4>&-
    await_job
    assert_failure 1
    for host in n1 n3 n4; do cmp file "hosts/$host/copy"; done
}

@test "libfabric takes over no signal, and its settings do not reach the user's command" {
    start_fed 2 pipe --transport fabric:tcp -- sh -c 'env >environment.new; mv environment.new environment; cat'
    eventually test -e hosts/n2/environment
    kill -TERM "$job"
    await_job
    assert_failure 143
    run -1 grep -E '^(FI_|IPATH_)' hosts/n2/environment
    assert_equal "$(find . -name '*.btr')" ""
}

@test "an unknown provider lists those present, and a missing library names its package" {
    echo text >file
    run -2 on 1 push --transport fabric:nonesuch file copy
    assert_output --regexp 'no usable provider named nonesuch; those present are .*tcp'
    touch libfabric.so.1
    LD_LIBRARY_PATH=$PWD run -2 on 1 push --transport fabric file copy
    assert_output --partial 'install libfabric'
}

@test "a job over TCP opens neither RDMA library" {
    echo text >file
    ASAN_OPTIONS+=:detect_leaks=0
    strace -f -o calls -e trace=openat relaycp push --local hosts -w n1 file copy
    grep -q libcrypto calls
    run -1 grep -E 'libfabric|libibverbs' calls
}

@test "--ports holds for the provider's own listener" {
    start_fed 2 pipe --transport fabric:tcp --ports 23130-23139 -- sh -c 'cat >copy'
    head -c 1M /dev/zero >&4
    await_blocks n1 n2
    ports=$(ss -Hltnp | grep -E "pid=($(our_processes | paste -sd '|'))," | awk '{ print $4 }')
    exec 4>&-
    await_job
    assert_success
    assert_equal "$(grep -c ':2313[0-9]$' <<<"$ports") of $(wc -l <<<"$ports")" '6 of 6'
}

# bats test_tags=slow
@test "ends with different providers say which" {
    echo text >file
    wrap_host n1 'env FI_PROVIDER=net'
    run -1 on 1 push --agent agent --transport fabric --interface lo --timeout 2 file copy
    assert_line --regexp "^failed +n1 .*refused: the ends' providers are net.* and tcp;ofi_rxm"
}

@test "a traffic class and a service level are checked, reach the ranks, and need verbs" {
    # shellcheck disable=SC2016
    run -0 on 1 run -q --traffic-class 255 --service-level 15 -- sh -c 'echo $RELAYCP_TRAFFIC_CLASS $RELAYCP_SERVICE_LEVEL'
    assert_output --partial '255 15'
    RELAYCP_TRAFFIC_CLASS=106 run -0 on 1 run -q -- printenv RELAYCP_TRAFFIC_CLASS
    assert_output 'n1: 106'
    run -2 on 1 run --traffic-class 256 -- true
    assert_output --partial '--traffic-class: 256 is more than 255'
    RELAYCP_RANK=0 RELAYCP_SIZE=1 RELAYCP_SERVICE_LEVEL=16 run -1 "$BUILD/tests/scenarios"
    assert_output --partial 'RELAYCP_SERVICE_LEVEL: 16 is more than 15'
    run -2 on 1 run --transport fabric --traffic-class 106 -- true
    assert_output --partial 'needs --transport verbs'
}
