#!/usr/bin/env bats
# A push or a verify whose source is on a host, and one whose source every host can read.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# make_source FOLDER
make_source() {
    mkdir -p "$1/sub"
    random_file "$1/large" $((3 * MIB))
    seq 40 | split -l 1 - "$1/sub/small"
    ln "$1/large" "$1/twin"
    ln -s large "$1/link"
    truncate -s 1M "$1/sparse"
    echo end >>"$1/sparse"
}

# assert_trees SOURCE PATH HOST...
assert_trees() {
    local host
    for host in "${@:3}"; do assert_same_tree "$1" "hosts/$host/$2"; done
}

# bats test_tags=large
@test "a source on a listed or an unlisted host reaches all, by every schedule" {
    for source in n2 other; do
        make_source "hosts/$source/data"
        for schedule in chain tree binomial sequential; do
            run -0 --separate-stderr on 4 push --json --schedule "$schedule" "$source:data" "$source-$schedule/"
            assert_equal "$(field '[.hosts[].host] | join(" ")')" 'n1 n2 n3 n4'
            assert_trees "hosts/$source/data" "$source-$schedule/data" n{1..4}
        done
    done
    assert_equal "$(ls hosts/other)" data
    assert_nothing_hidden
}

@test "the options of push work with a remote source" {
    make_source hosts/n1/data
    echo noise >hosts/n1/data/x.log
    mkdir -p hosts/n2/copy
    echo extra >hosts/n2/copy/extra
    run -0 on 3 push -n --delete --ignore '*.log' 'n1:~/data/' copy
    assert_line --regexp '^remove +n2 +extra$'
    assert_equal "$(ls hosts/n2/copy)" extra
    run -0 on 3 push --atomic --delete --ignore '*.log' -z --no-encrypt --write-sums sha256 n1:data/ copy
    rm hosts/n1/data/x.log
    for host in n{1..3}; do
        diff -r hosts/n1/data "hosts/$host/copy"
        (cd "hosts/$host/copy" && sha256sum --quiet -c "$WORK/files/sha256")
    done
    run -0 on 3 push --quick n1:data/ copy
    assert_output --partial 'of which 0 B had to be sent'
    run -0 on 3 push -L n1:data/link n1:data/sparse followed
    [[ ! -L hosts/n3/followed/link ]]
    cmp hosts/n1/data/large hosts/n3/followed/link
    tar -C hosts/n1 -czf hosts/n1/data.tgz data
    run -0 on 3 push --extract n1:data.tgz unpacked
    run -0 on 1 push --extract --memory 1M n1:data.tgz alone
    for copy in n{1..3}/unpacked n1/alone; do diff -r hosts/n1/data "hosts/$copy/data"; done
}

@test "verify compares with a remote source" {
    make_source hosts/n1/data
    on 3 push n1:data copy
    run -0 on 3 verify n1:data copy
    flip_byte hosts/n3/copy/data/large 5
    run -3 on 3 verify n1:data copy
    assert_line --regexp '^differs +n3 +data/(large|twin): changed in bytes 0-'
}

@test "the source's host is left as it is if DEST is the source, and refused if it lies inside" {
    make_source hosts/n1/data
    before=$(find hosts/n1/data -printf '%p %i %C@\n')
    run -0 on 3 push --delete n1:data .
    assert_trees hosts/n1/data data n2 n3
    run -1 --separate-stderr on 3 push --json n1:data data/inside
    assert_equal "$(statuses)" 'failed ok ok'
    assert_equal "$(find hosts/n1/data -printf '%p %i %C@\n')" "$before"
    assert_trees hosts/n1/data data/inside/data n2 n3
}

@test "a source whose own copy fails goes on serving the others" {
    require_root
    mkdir -p hosts/n1/{data,copy}
    random_file hosts/n1/data/large $((3 * MIB))
    mount -t tmpfs -o size=1M small hosts/n1/copy
    # A file of the right size is not counted as needing room, so the disk fills on the way.
    mkdir hosts/n1/copy/data
    truncate -s 3M hosts/n1/copy/data/large
    run -1 --separate-stderr on 3 push --json n1:data copy
    assert_equal "$(statuses)" 'failed ok ok'
    assert_regex "$(field '.hosts[0].error')" 'No space'
    assert_trees hosts/n1/data copy/data n2 n3
    assert_nothing_hidden
}

@test "a remote source that dies or changes gives status 2, and no final name changes" {
    for source in n1 other; do
        for fault in kill change; do
            rm -rf hosts
            mkdir -p hosts/{n1,n2,n3,other}
            random_file "hosts/$source/file" $((2 * MIB))
            for host in n{1..3}; do echo old >"hosts/$host/copy"; done
            start_on 3 push --bwlimit 1M "$source:file" copy
            eventually has_partial hosts/n3
            if [[ $fault == kill ]]; then kill -KILL "$(agent_of "$source")"; else flip_byte "hosts/$source/file" 0; fi
            await_job
            assert_failure 2
            assert_line --regexp "^relaycp: $source: "
            assert_equal "$(cat hosts/n{1..3}/copy | uniq)" old
            assert_nothing_hidden hosts/n{2,3}
        done
    done
}

@test "a remote source that is missing or cannot be read gives status 2" {
    mkdir -p hosts/n1/data
    echo secret >hosts/n1/data/closed
    become_user
    chmod 0 hosts/n1/data/closed
    run -2 on 2 push n1:nothing copy
    assert_line 'relaycp: n1: nothing: No such file or directory'
    run -2 on 2 push n1:data copy
    assert_line --regexp '^relaycp: n1: .*closed: Permission denied'
    # As in any push, DEST itself may have been made before the file was read.
    assert_equal "$(find hosts/n2 -mindepth 1 ! -path hosts/n2/copy)" ''
}

@test "a local file whose name has a colon is still sent, and sources on two machines are refused" {
    echo local >n1:file
    mkdir -p hosts/n1
    echo remote >hosts/n1/file
    run -0 on 2 push n1:file copy
    assert_copies 2 n1:file copy
    run -2 on 2 push n1:file n2:file copy
    assert_output --partial 'are on different machines'
    rm n1:file
    run -2 on 2 push n1:file n2:file copy
    assert_output --partial 'are on different machines'
    run -2 on 2 push -- '-oProxyCommand=x:file' ./n1:file copy
    assert_output --partial 'No such file'
}

@test "an interrupted push from a host resumes" {
    mkdir -p hosts/n1
    random_file hosts/n1/file $((4 * MIB))
    start_on 3 push --bwlimit 1M n1:file copy
    eventually has_partial hosts/n3 512k
    kill -TERM "$job"
    await_job
    assert_failure 143
    run -0 --separate-stderr on 3 push --json n1:file copy
    (($(field '.hosts[2].bytes_sent') < 4 * MIB))
    assert_copies 3 hosts/n1/file copy
}

@test "a wrong byte behind the seal is found by the digest, whoever the origins are" {
    mkdir -p hosts/n1/copy
    random_file hosts/n1/copy/file $((2 * MIB))
    cp "$BUILD/tests/faulty-relaycp" "$WORK/bin/relaycp"
    wrap_host n3 'env WRONG_BYTES=1'
    for command in 'push n1:copy/ copy' 'allgather copy'; do
        read -ra words <<<"$command"
        run -1 --separate-stderr on 3 "${words[0]}" --json --agent ./agent "${words[@]:1}"
        assert_equal "$(statuses)" 'ok ok failed'
        assert_regex "$(field '.hosts[2].error')" digest
        [[ ! -e hosts/n3/copy/file ]]
    done
}

# bats test_tags=large
@test "every job with origins on hosts works over tunnels and libfabric" {
    for transport in tunnel fabric:tcp; do
        rm -rf hosts logs
        make_source hosts/n2/data
        run -0 on 3 push --transport "$transport" n2:data .
        assert_output --partial "over $transport"
        rm -r hosts/n1/data hosts/n3/data/sub
        random_file hosts/n3/data/own 300000
        run -0 on 3 allgather --transport "$transport" data
        flip_byte hosts/n1/data/own 7
        run -0 on 3 repair --transport "$transport" data
        run -0 on 3 gather --transport "$transport" data/ logs
        run -0 on 3 push --transport "$transport" --read-on-hosts logs/n3/ again
        for copy in hosts/n{1,2}/data logs/n{1..3} hosts/n{1..3}/again; do diff -r hosts/n3/data "$copy"; done
    done
}

# Prints the bytes of `file` that each traced process has read, for the logs that are named.
bytes_read() { cat "$@" | awk -F ' = ' '/^pread64\([0-9]+<[^>]*\/file>/ { sum += $NF } END { print sum + 0 }'; }

@test "with --read-on-hosts each host reads its share, and the launcher nothing" {
    random_file file $((16 * MIB))
    wrap_host 'n*' 'strace -ff -y -e trace=pread64 -o $HOME.trace'
    strace -ff -y -e trace=pread64 -b execve -o own.trace \
        relaycp push --local hosts -w 'n[1-4]' --agent ./agent --read-on-hosts file copy
    assert_copies 4 file copy
    assert_equal "$(bytes_read own.trace.*)" 0
    for host in n{1..4}; do assert_equal "$(bytes_read "hosts/$host".trace.*)" $((4 * MIB)); done
}

@test "a host that sees another file, or none, gets its blocks from the others" {
    require_root
    mkdir source decoy empty
    random_file source/a $((4 * MIB))
    random_file source/b $((4 * MIB))
    # The first file is the very same, so the other is found out only at its turn.
    first=$(find source -type f | head -1) second=$(find source -type f | tail -1)
    ln "$first" decoy/
    random_file "decoy/${second##*/}" $((4 * MIB))
    touch -r "$second" "decoy/${second##*/}"
    for view in decoy empty; do
        wrap_host 'n[34]' "unshare -m sh -c 'mount --bind $PWD/$view $PWD/source && exec \"\$@\"' -"
        run -0 on 4 push --agent ./agent --read-on-hosts --block-size 16K source/ "$view"
        assert_line --regexp '^relaycp: warning: n\[3-4\]: .*so its share was read elsewhere$'
        assert_trees source "$view" n{1..4}
    done
    wrap_host 'n*' "unshare -m sh -c 'mount --bind $PWD/empty $PWD/source && exec \"\$@\"' -"
    run -0 on 4 push --agent ./agent --read-on-hosts source/ nobody
    assert_trees source nobody n{1..4}
}

@test "with --read-on-hosts a dead host costs only itself, and a source that changes fails the job" {
    random_file file $((4 * MIB))
    start_on 4 push --json --read-on-hosts --bwlimit 2M file copy
    eventually has_partial hosts/n4
    kill -KILL "$(agent_of n3)"
    await_job
    assert_failure 1
    assert_equal "$(statuses)" 'ok ok failed ok'
    for host in n1 n2 n4; do cmp file "hosts/$host/copy"; done
    start_on 4 push --read-on-hosts --bwlimit 2M file other
    eventually has_partial hosts/n4
    flip_byte file 0
    await_job
    assert_failure 2
    assert_equal "$(find hosts -name other)" ''
}

@test "--read-on-hosts goes with a remote source and with verify, and not with streams" {
    make_source shared
    run -0 on 3 push --read-on-hosts "other:$PWD/shared/" copy
    assert_output --regexp '^ok '
    assert_trees shared copy n{1..3}
    flip_byte hosts/n2/copy/large 3000000
    run -3 on 3 verify --read-on-hosts shared/ copy
    assert_line --regexp '^differs +n2 +(large|twin): changed'
    run -2 on 3 push --read-on-hosts - copy </dev/null
    assert_output --partial 'not a stream'
    run -2 on 3 push --read-on-hosts --extract shared/large copy
    assert_output --partial 'does not go with --extract'
}

@test "the summary says which hosts needed what, and holders refill the first" {
    random_file file $((32 * MIB))
    on 4 push file copy
    rm hosts/n1/copy
    flip_byte hosts/n3/copy 100
    run -0 on 4 push -v --bwlimit 32M --schedule chain --block-size 64K file copy
    assert_line --regexp '^ok +n1 +32.0 MiB in .* each '
    assert_line --regexp '^ok +n\[2,4\] .* of which 0 B had to be sent'
    assert_line --regexp '^ok +n3 .* of which 64.0 KiB had to be sent'
    assert_line --regexp '^relaycp: n1: reaches n4 '
    assert_copies 4 file copy
}
