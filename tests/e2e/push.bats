#!/usr/bin/env bats
# One file or one stream, to local hosts.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

@test "every schedule copies to 1, 2, 3, 7 and 16 hosts" {
    random_file file 700001
    for schedule in chain tree binomial sequential; do
        for count in 1 2 3 7 16; do
            on "$count" push --schedule "$schedule" --block-size 4K --no-sync file "$schedule-$count"
            assert_copies "$count" file "$schedule-$count"
        done
    done
    assert_nothing_hidden
}

@test "sizes around a block arrive, as files and as streams, in every mode" {
    for size in 0 1 65535 65536 65537; do
        { seq 5000 && head -c 70000 /dev/urandom; } | head -c "$size" >file
        for mode in --no-sync --no-encrypt -z; do
            on 3 push --block-size 64K "$mode" file "file$size$mode"
            on 3 push --block-size 64K "$mode" - "stream$size$mode" < <(cat file)
            assert_copies 3 file "file$size$mode"
            assert_copies 3 file "stream$size$mode"
        done
    done
}

@test "a stream far longer than its window arrives by every schedule" {
    random_file file $((10 * MIB))
    for schedule in chain tree binomial sequential; do
        on 5 push --schedule "$schedule" --block-size 4K --no-sync <(cat file) "$schedule"
        assert_copies 5 file "$schedule"
    done
}

@test "DEST is the file itself unless it is a folder or ends in a slash" {
    echo data >file
    mkdir -p hosts/n1/folder
    # shellcheck disable=SC2088
    for destination in renamed folder new/parents/ new/name '~/tilde' "$PWD/absolute/"; do
        on 1 push file "$destination"
    done
    for copy in renamed folder/file new/parents/file new/name tilde ../../absolute/file; do
        assert_copies 1 file "$copy"
    done
}

@test "mode and modification time are kept" {
    echo data >file
    chmod 2751 file
    touch -d '2001-02-03 04:05:06.123456789' file
    on 1 push file .
    assert_equal "$(stat -c '%a %y' hosts/n1/file)" "$(stat -c '%a %y' file)"
}

@test "a stream gets the umask's mode, or keeps that of the file it replaces" {
    echo one | on 1 push - file
    assert_equal "$(stat -c %a hosts/n1/file)" 644
    chmod 750 hosts/n1/file
    echo on | on 1 push - file
    assert_equal "$(stat -c %a hosts/n1/file) $(<hosts/n1/file)" '750 on'
}

@test "odd names arrive as they are" {
    for name in 'a b' "it's \"so\"" '$(touch owned)' $'two\nlines' $'\xff\xfe' -rf "$(printf 'x%.0s' {1..255})"; do
        echo "$name" >"./$name"
        on 2 push -- "$name" "$name/"
        assert_copies 2 "./$name" "$name/$name"
    done
    assert_equal "$(find . -name owned)" ''
}

@test "the data is flushed before the rename, and the folder after it" {
    echo data >file
    mkdir -p hosts/n1
    ASAN_OPTIONS+=:detect_leaks=0 strace -f -y -o trace -e trace='/^(fsync|syncfs|rename.*)$' relaycp push --local hosts -w n1 file .
    grep -oP 'fsync\(\d+<\K[^>]*|rename' trace | sed 's|.*/||; s/^\.relaycp.*part$/part/' | xargs |
        grep -E 'part .*rename .*n1'
    ASAN_OPTIONS+=:detect_leaks=0 strace -f -o trace -e trace='/sync' relaycp push --local hosts -w n1 --no-sync file other
    run ! grep sync trace
}

@test "the summary folds hosts, and -q leaves only the failures" {
    echo data >file
    mkdir -p hosts/n{2,5}/dest/file/in-the-way
    run -1 --separate-stderr on 6 push file dest/
    assert_line --index 0 --regexp '^ok      n\[1,3-4,6\]  5 B in [0-9.]+ s, .*B/s each \([a-z]+ over tcp\)$'
    assert_line --index 1 --regexp '^failed  n\[2,5\]      dest/file: is a folder that is not empty'
    assert_equal "${#lines[@]} $stderr" '2 '
    run -1 on 6 push -q file dest/
    assert_output --regexp '^failed  n\[2,5\]'
    run -0 on 1 push -v file dest/
    assert_line --partial 'n1: reaches the launcher by tcp 127.0.0.1:'
}

@test "--json is one valid object, whatever a host has to say" {
    echo data >file
    name=$'"\\\n\033[31m\xff'
    mkdir -p hosts/n2
    touch "hosts/n2/$name"
    run -1 --separate-stderr on 2 push --json file "$name/"
    assert_equal "$(field '[.ok, .bytes, (.seconds, .schedule | type)] | @csv')" 'false,5,"number","string"'
    assert_equal "$(field '.hosts[] | [.host, .status, .transport, has("error")] | @csv' | xargs)" 'n1,ok,tcp,false n2,failed,tcp,true'
    assert_regex "$(field '.hosts[1].error')" '\\xff/: Not a directory'
    run -1 on 2 push file "$name/"
    assert_output --partial '"\\n\x1b[31m\xff/'
    run -2 --separate-stderr on 2 push --json absent .
    assert_equal "$(field '[.ok, .error] | @csv')" 'false,"absent: No such file or directory"'
}

@test "both forms of the control channel work" {
    random_file file 100000
    for form in stdio forward; do
        on 3 push --control "$form" file "$form"
        assert_copies 3 file "$form"
    done
}

@test "--ports keeps every listener in the range" {
    run -0 on 3 pipe -v --ports 23110-23119 cat <<<data
    assert_equal "$(grep -c 'by tcp 127.0.0.1:2311[0-9]$' <<<"$output")" 3
    run -1 on 2 pipe --ports 23110-23111 cat <<<data
    assert_output --partial 'cannot listen on any of --ports 23110-23111'
}

# The remote shell runs after the source was listed, and before any of it is read.
push_after() {
    mkdir -p hosts/n1
    printf '#!/bin/sh\n%s\nHOME=$PWD/hosts/$1 XDG_CACHE_HOME= exec sh -c "$2"\n' "$1" >rsh
    chmod +x rsh
    relaycp push -e ./rsh -w n1 --interface lo "${@:2}"
}

@test "a source that changes or vanishes fails the job, and the old files stay" {
    mkdir -p hosts/n1/tree
    for change in 'echo more >>tree/b' 'touch -d tomorrow tree/b' 'rm tree/b' 'echo x >>tree/empty'; do
        mkdir -p tree
        echo new | tee tree/a >tree/b
        : >tree/empty
        echo old >hosts/n1/tree/a
        run -2 push_after "$change" --delete tree .
        assert_line --regexp "^relaycp: ${change##*[ >]}: (changed|vanished) while it was being sent"
        assert_equal "$(cat hosts/n1/tree/*)" old
        assert_nothing_hidden
    done
}

@test "a partial copy that is removed meanwhile fails its host" {
    start_fed 1 push - file
    head -c $((2 * MIB)) /dev/urandom >&4
    eventually has_partial hosts
    rm hosts/n1/.relaycp-*.part
    exec 4>&-
    await_job
    assert_failure 1
    [[ ! -e hosts/n1/file ]]
}

@test "a closed standard input or output is no crash" {
    echo data >file
    on 2 push file a <&- >&-
    on 2 push file b 2>&- | true
    assert_copies 2 file a
    assert_copies 2 file b
    run -2 bash -c 'relaycp push --local hosts -w n1 - c <&-'
    assert_output --partial 'standard input is closed'
}
