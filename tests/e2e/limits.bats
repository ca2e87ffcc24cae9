#!/usr/bin/env bats
# Resource limits, --bwlimit, tunnels and shared folders, on local hosts.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# bats test_tags=large,slow
@test "1,000 hosts work under a soft limit of 1,024 open files" {
    random_file file 1000
    (ulimit -Sn 1024 && on 1000 push --no-sync file copy)
    assert_equal "$(cat hosts/*/copy | cksum)" "$(for _ in {1..1000}; do echo file; done | xargs cat | cksum)"
}

@test "a hard limit that is too low is named, with the number needed" {
    echo data >file
    become_user
    run -2 "${AS[@]}" prlimit --nofile=100 relaycp push --local hosts -w 'n[1-50]' file copy
    assert_output 'relaycp: 50 hosts need 214 open files, and the hard limit (ulimit -Hn) is 100'
    run -2 "${AS[@]}" prlimit --nproc=100 relaycp push --local hosts -w 'n[1-50]' file copy
    assert_output --regexp '^relaycp: 50 hosts need [0-9]+ processes and threads, .*\(ulimit -Hu\) is 100$'
    no_process_left
}

@test "--bwlimit never lets a host send faster" {
    random_file file $((2 * MIB))
    run -0 on 3 push --json --bwlimit 4M --schedule sequential file copy
    assert_equal "$(field '.seconds > 3 * 2 / 4 / 1.1')" true
    assert_copies 3 file copy
    # Each is about a million bytes a second. Without a limit the job takes a few hundredths.
    random_file small 250000
    for rate in 8mbit 0.008Gbps 1MB/s 1000000; do
        run -0 on 1 push --json --no-sync --block-size 16K --bwlimit "$rate" small "limited${rate%/s}"
        assert_equal "$rate $(field '.seconds > 0.2')" "$rate true"
        assert_copies 1 small "limited${rate%/s}"
    done
    run -2 on 1 push --bwlimit 5000 file copy
    assert_output "relaycp: --bwlimit: '5000' needs a unit, such as 5000K or 5000mbit"
}

@test "--transport tunnel carries files and streams, with no listener" {
    random_file file $((5 * MIB))
    run -0 on 3 push --transport tunnel file copy
    assert_output --partial '(sequential over tunnel)'
    assert_copies 3 file copy
    run -0 on 3 pipe -q --transport tunnel -- sh -c 'cat >piped; ss -Hltnp | grep -c "pid=$PPID," || true' <file
    assert_equal "$(sort <<<"$output" | xargs)" 'n1: 0 n2: 0 n3: 0'
    assert_copies 3 file piped
}

@test "streams, archives and folders are written once into a shared DEST" {
    mkdir tree
    random_file tree/file $((4 * MIB))
    tar -cf tree.tar tree
    for how in 'tree folder/' '--atomic tree/ atomic/tree' '--extract tree.tar archive/' \
        '--extract - streamed/' '- stream/tree.tar'; do
        # shellcheck disable=SC2086
        run -0 on 4 push --json --bwlimit 16M ${how% *} "$PWD/${how##* }" <tree.tar
        assert_equal "$(field '[.hosts[] | select(.written_by)] | length')" 3
    done
    for copy in folder atomic archive streamed; do diff -r tree "$copy/tree"; done
    cmp tree.tar stream/tree.tar
    assert_nothing_hidden .
}
