#!/usr/bin/env bats
# Pushing again, resuming, --delete, locks and clean
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# Leaves the first MiB of `file` as a partial copy on two hosts.
interrupt_push() {
    start_fed 2 push --block-size 64K - "$2"
    head -c $((MIB + 1)) file >&4
    for host in n1 n2; do eventually has_partial "hosts/$host" $((MIB - 1))c; done
    sleep 0.1
    kill "-$1" "$job"
    await_job
    exec 4>&-
    eventually no_process_left
}

@test "each host gets only its own damaged blocks, and a file is never mended in place" {
    random_file file $((2 * MIB))
    for schedule in chain tree binomial; do
        on 4 push file .
        flip_byte hosts/n1/file 1
        flip_byte hosts/n3/file 70000
        flip_byte hosts/n3/file 2000000
        rm hosts/n4/file
        ln -f hosts/n1/file witness
        untouched=$(stat -c '%i %z' hosts/n2/file)
        run -0 on 4 push --json --schedule "$schedule" --block-size 64K file .
        assert_equal "$(sent)" "65536 0 131072 $((2 * MIB))"
        assert_copies 4 file file
        assert_equal "$(stat -c '%i %z' hosts/n2/file)" "$untouched"
        run ! cmp -s file witness
    done
}

@test "a file that grew, shrank or gained holes is rebuilt from the old one" {
    random_file file $((3 * MIB))
    on 1 push file .
    for change in 'truncate -s 2100000' 'truncate -s 50M' 'fallocate -p -o 1M -l 512K' 'truncate -s 0'; do
        $change file
        run -0 on 1 push --json --block-size 64K file .
        assert_copies 1 file file
        (($(sent) <= 65536 && $(stat -c %b hosts/n1/file) <= $(stat -c %b file) + 64))
    done
}

@test "--quick trusts size and time, and opens no unchanged file" {
    mkdir tree
    for name in kept changed; do random_file "tree/$name" 200000; done
    on 3 push tree .
    flip_byte hosts/n1/tree/kept 5
    random_file tree/changed 200000
    ASAN_OPTIONS+=:detect_leaks=0 strace -f -y -o trace -e trace=read,pread64 relaycp push --local hosts -w 'n[1-3]' --quick tree .
    grep -q tree/changed trace
    run ! grep tree/kept trace
    run ! cmp -s tree/kept hosts/n1/tree/kept

    # A host that lacks the file must not get it from one that only trusts its own.
    on 5 push --quick --schedule chain tree .
    cmp tree/kept hosts/n5/tree/kept
    assert_copies 5 tree/changed tree/changed
}

@test "metadata is never changed through a hard link to another file" {
    mkdir -p tree hosts/n1/tree
    echo same | tee tree/a tree/b >hosts/n1/tree/a
    ln hosts/n1/tree/a hosts/n1/tree/b
    chmod 600 tree/b
    on 1 push tree .
    assert_same_tree tree hosts/n1/tree
}

@test "after a signal or kill -9, the same push reuses every good block" {
    random_file file $((3 * MIB))
    for signal in INT:130 TERM:143 HUP:129 KILL:137; do
        rm -rf hosts
        interrupt_push "${signal%:*}" copy
        assert_failure "${signal#*:}"
        [[ ! -e hosts/n1/copy ]]
        flip_byte hosts/n2/.relaycp-*.part 9
        run -0 on 2 push --json --block-size 64K file copy
        assert_equal "$(sent)" "$((2 * MIB)) $((2 * MIB + 65536))"
        assert_copies 2 file copy
        assert_nothing_hidden
    done
}

@test "a partial copy of another source still gives the right result" {
    for change in 'truncate -s 1000' 'fallocate -p -o 64K -l 64K' 'shred -n 1'; do
        random_file file $((2 * MIB))
        interrupt_push TERM copy
        $change file
        on 2 push file copy
        assert_copies 2 file copy
        assert_nothing_hidden
    done
}

@test "--delete removes only what the pushed folders lack, and never what is ignored" {
    mkdir -p tree/sub outside
    touch tree/sub/file outside/precious
    for option in --no-sync --atomic; do
        for root in hosts/n1 by-rsync; do
            mkdir -p "$root"/{beside,tree/{sub,gone/deep,mixed/cache}}
            touch "$root"/tree/{extra,keep.log,sub/extra,gone/deep/file,mixed/{drop,a.log,cache/x}}
            ln -s "$PWD/outside" "$root/tree/link"
            chmod 555 "$root/tree/gone/deep"
        done
        become_user
        on 1 push "$option" --delete --ignore '*.log' --ignore cache/ tree .
        rsync -a --delete --exclude '*.log' --exclude cache/ tree by-rsync
        diff -r by-rsync hosts/n1
        [[ -e outside/precious ]]
    done
}

@test "a second push to one DEST fails at once and names the first, whose lock ends with it" {
    echo data >file
    start_fed 1 push - dest/file
    locked() { grep -rqs process hosts/n1; }
    eventually locked
    for destination in dest/file dest/; do
        run -1 on 2 push file "$destination"
        assert_line --regexp "^failed  n1  dest/file: another push is writing there: .*$(uname -n), process $job$"
    done
    on 1 push file dest/other
    kill -KILL "$(agent_of n1)"
    await_job
    on 1 push file dest/file
    assert_nothing_hidden
}

@test "clean removes partial copies and nothing else, and spares a running job" {
    random_file file $((2 * MIB))
    interrupt_push KILL dest/deep/stale
    touch hosts/n1/dest/{mine,.relaycp-notes,.relaycp-12345678.part}
    start_fed 1 push - dest/running
    cat file >&4
    running() { [[ -n $(find hosts/n1/dest -maxdepth 1 -name '*.part' -size +1) ]]; }
    eventually running
    run -0 on 2 clean dest
    assert_line --regexp 'warning: n1: skipped dest/.*another push is writing'
    exec 4>&-
    await_job
    assert_success
    assert_copies 1 file dest/running
    assert_equal "$(find hosts -type f -printf '%f\n' | LC_ALL=C sort | xargs)" '.relaycp-12345678.part .relaycp-notes mine running'
}

@test "clean finds the leftovers beside a DEST that is a file" {
    random_file file $((2 * MIB))
    interrupt_push KILL copy
    on 2 clean other
    has_partial hosts/n2
    on 2 clean copy
    assert_nothing_hidden
}

@test "--delete does not make way for a file by removing what is ignored" {
    mkdir -p tree hosts/n1/dest/name
    touch tree/name hosts/n1/dest/name/{extra,kept.log}
    for option in --no-sync --atomic --dry-run; do
        run -1 on 1 push "$option" --delete --ignore '*.log' tree/ dest
        assert_output --partial 'something that --delete must spare'
    done
    [[ -e hosts/n1/dest/name/kept.log ]]
    run -0 on 1 push --dry-run --delete tree/ dest
    assert_line 'remove  n1  name/kept.log'
}

@test "--delete does not enter a mount, not even one of the same file system" {
    require_root
    mkdir -p tree outside hosts/n1/dest/folder/mounted
    touch outside/precious
    mount --bind outside hosts/n1/dest/folder/mounted
    run -0 on 1 push --delete tree/ dest
    assert_output --partial 'skipped folder/mounted: a mount point'
    touch tree/folder
    run -1 on 1 push --delete tree/ dest
    [[ -e outside/precious && -e hosts/n1/dest/folder/mounted/precious ]]
}

@test "a host that sees the source never harms it" {
    mkdir -p hosts/n1/dest/source/sub
    echo data >hosts/n1/dest/source/file
    source=hosts/n1/dest/source
    cp -a "$source" pristine
    on 1 push --delete "$source/" dest/source
    on 1 push --delete "$source" dest
    on 1 push --delete "$source/" dest
    on 1 push --delete --atomic "$source/" dest
    for arguments in "$source/ dest/source/sub/new" "$source dest/source"; do
        read -ra words <<<"$arguments"
        run -1 on 1 push "${words[@]}"
        assert_output --partial 'is the source itself, and DEST lies inside it'
    done
    assert_same_tree pristine "$source"
    mkdir "$source/source"
    touch -d 2020-01-01 "$source/source"
    run -1 on 1 push --delete "$source/" dest
    assert_output --partial 'is the source itself, which the push would change'
    run -2 on 1 push --write-sums "$source/file" "$source" elsewhere
    assert_output --partial 'is part of the source'
    cmp pristine/file "$source/file"
}

@test "an --exclude that names no host spares what it matches from --delete, and earns a warning" {
    mkdir -p tree/runs
    touch tree/runs/new
    for option in --no-sync --atomic; do
        mkdir -p hosts/n1/tree/{checkpoints,runs/old,extra/checkpoints,'my data'}
        touch hosts/n1/tree/{checkpoints/shard,n2,junk}
        run -0 on 2 push "$option" --delete --exclude checkpoints -x n2,runs -x 'my data' tree .
        assert_line --regexp "^relaycp: warning: .*'checkpoints' is none of them, so --delete spares .* use --ignore$"
        assert_equal "$(find hosts -mindepth 3 -printf '%P\n' | cut -d/ -f3- | LC_ALL=C sort | paste -sd,)" \
            'checkpoints,checkpoints/shard,extra,extra/checkpoints,my data,runs,runs/new,runs/old'
    done
    run -0 on 2 push -q --delete -x n2 tree .
    assert_output ''
}
