#!/usr/bin/env bats
# Large files: direct I/O, rebuilding during the transfer, and reading ahead from a server.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

setup() {
    enter_work_folder
    cp --remove-destination "$BUILD/tests/faulty-relaycp" "$WORK/bin/relaycp"
    export DIRECT_OF_FOUR=4
    random_file file $((12 * MIB + 1234))
}

require_disk() { [[ $(stat -f -c %T .) =~ ext|xfs ]] || skip "needs TMPDIR on ext4 or XFS"; }
cached() { fincore -bno RES "$1"; }
uncache() { sync "$1" && dd if="$1" iflag=nocache count=0 status=none; }

# traced STRACE_OPTION... -- ARGUMENT...: pushes to n1, and writes the calls to `trace`.
traced() {
    local options=()
    while [[ $1 != -- ]]; do options+=("$1") && shift; done
    ASAN_OPTIONS+=:detect_leaks=0 strace -f -y -o trace "${options[@]}" relaycp push --local hosts -w n1 "${@:2}"
}

@test "a direct push passes by the page cache on both sides" {
    require_disk
    uncache file
    on 1 push file .
    (($(cached file) < MIB && $(cached hosts/n1/file) < MIB))
    assert_copies 1 file file
}

@test "direct and cached I/O mix, with any block size, in files with holes and in streams" {
    mkdir tree
    cp file tree/plain
    for at in 0 20; do dd if=file of=tree/sparse bs=1M seek="$at" conv=notrunc status=none; done
    echo small >tree/small
    for size in 64K 100000; do
        rm -rf hosts
        DIRECT_OF_FOUR=3 on 2 push --block-size "$size" tree .
        DIRECT_OF_FOUR=3 on 2 push --block-size "$size" - stream <file
        for name in plain sparse small; do assert_copies 2 "tree/$name" "tree/$name"; done
        assert_copies 2 file stream
        (($(stat -c %b hosts/n2/tree/sparse) <= $(stat -c %b tree/sparse) + 2048))
        (($(stat -c %b hosts/n2/stream) <= $(stat -c %b file) + 2048))
    done
}

@test "direct I/O that is turned down goes through the cache, and any other error fails" {
    require_disk
    traced -P "$PWD/file" -e inject=pread64:error=EINVAL:when=1 -- file read
    traced -e inject=fallocate:error=EOPNOTSUPP -e inject=pwrite64:error=EINVAL:when=1 -P "$(partial_of written)" -- file written
    grep -q 'pwrite64.*INJECTED' trace
    for name in read written; do assert_copies 1 file "$name"; done
    run -1 traced -e inject=pwrite64:error=EIO:when=1 -P "$(partial_of failed)" -- file failed
    assert_output --partial 'cannot write it: Input/output error'
}

# partial_of NAME: the path that the partial copy of that name has on n1.
partial_of() {
    traced -e trace=pwrite64 -- file "$1" >/dev/null 2>&1
    rm "hosts/n1/$1"
    grep -om 1 "$PWD/hosts/n1/[^>]*\.part" trace
}

@test "a partial copy with space allocated ahead is resumed" {
    mkdir -p hosts/n1
    start_fed 1 push --block-size 64K - copy
    head -c $((10 * MIB + 1)) file >&4
    arrived() { cmp -s -n $((10 * MIB)) file hosts/n1/.relaycp-*.part; }
    eventually arrived
    kill -KILL "$(agent_of n1)"
    exec 4>&-
    await_job
    run -0 on 1 push --json --block-size 64K file copy
    assert_equal "$(sent)" $((2 * MIB + 1234))
    assert_copies 1 file copy
    assert_nothing_hidden
}

@test "a large file is rebuilt wherever it differs, and an unchanged one is not written" {
    on 3 push file .
    for DIRECT_OF_FOUR in 0 2; do
        flip_byte hosts/n1/file 5
        flip_byte hosts/n2/file $((12 * MIB + 5))
        truncate -s 11M hosts/n3/file
        run -0 on 3 push --json --block-size 64K file .
        assert_equal "$(sent)" "65536 1234 $((MIB + 1234))"
        assert_copies 3 file file
    done
    traced -e trace=pwrite64,copy_file_range,fallocate,ftruncate,openat -- file .
    run ! grep -E '\.part(>|.*O_CREAT)' trace
}

@test "an old file that changes between being compared and being copied fails the host" {
    mkdir -p hosts/n1
    cp file hosts/n1/copy
    ln hosts/n1/copy other-name
    start_fed 1 push --block-size 64K - copy
    head -c $((10 * MIB + 1)) file >&4
    copied() { cmp -s -i $((8 * MIB)) -n $((2 * MIB)) file hosts/n1/.relaycp-*.part; }
    eventually copied
    for ((at = 0; at < 12; at++)); do flip_byte other-name $((at * MIB + 70000)); done
    tail -c +$((10 * MIB + 2)) file >&4
    exec 4>&-
    await_job
    assert_failure 1
    assert_output --partial 'copy: something else changed it during the push'
}

@test "a server's files are read ahead and hashed, but not those that --quick trusts" {
    require_root
    mkdir -p export/tree far
    mv file export/tree/a
    head -c $((9 * MIB)) export/tree/a >export/tree/b
    head -c 30000 export/tree/a | split -b 100 - export/tree/small-
    ln export/tree/b export/tree/link
    bindfs export far
    export DIRECT_OF_FOUR=0
    traced -e trace=/fadvise -- --write-sums sha256 far/tree .
    grep -q 'tree/a>.*WILLNEED' trace
    diff -r export/tree hosts/n1/tree
    (cd hosts/n1 && sha256sum --quiet -c "$OLDPWD/sha256")
    assert_equal "$(wc -l <sha256)" 303

    rm hosts/n1/tree/a
    traced -e trace=/fadvise,pread64 -- --quick far/tree .
    run ! grep -E 'far/tree/(b|link)>' trace
    diff -r export/tree hosts/n1/tree
}
