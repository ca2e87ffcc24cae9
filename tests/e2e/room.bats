#!/usr/bin/env bats
# Pushing where there is little room: clones, --inplace and --sparse.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

allocated() { du -B 1 "$1" | cut -f 1; }

# image FILE: 8 MiB of written zeros, with three runs of 100 kB, none at a page's start.
image() {
    head -c $((8 * MIB)) /dev/zero >"$1"
    for offset in 5000 3000000 7000000; do
        head -c 100000 /dev/urandom | dd of="$1" bs=100000 seek="$offset" oflag=seek_bytes iflag=fullblock conv=notrunc status=none
    done
}

assert_sparse_copy() {
    cmp "$1" "$2"
    (($(allocated "$2") < 400000)) || fail "$2 takes $(allocated "$2") bytes"
}

@test "a changed byte needs no room for a second copy where the file system can clone" {
    require_root
    grep -qw xfs /proc/filesystems || skip "needs XFS"
    mkdir -p hosts/n1
    truncate -s 300M disk
    mkfs.xfs -q -m reflink=1 disk
    mount -o loop disk hosts/n1
    random_file file $((40 * MIB))
    on 1 push -q file .
    fallocate -l $(($(df -B 1 --output=avail hosts/n1 | tail -n 1) - 20 * MIB)) hosts/n1/filler
    flip_byte file $((30 * MIB))
    on 1 push -q file .
    echo more >>file
    on 1 push -q file .
    on 1 push -q --copy-dest file file clone
    assert_copies 1 file file
    assert_copies 1 file clone
}

@test "elsewhere the error names --inplace, which needs none" {
    small_disk n1 6M
    random_file file $((4 * MIB))
    on 1 push -q file .
    inode=$(stat -c %i hosts/n1/file)
    for change in 'flip_byte file 3000000' 'truncate -s +100 file'; do
        $change
        run -1 on 1 push file .
        assert_output --partial 'unless --inplace is given'
        on 1 push -q --inplace file .
        assert_copies 1 file file
    done
    assert_equal "$(stat -c %i hosts/n1/file)" "$inode"
    assert_nothing_hidden
}

@test "--inplace handles files that grow, shrink, gain holes or are read-only, and streams" {
    mkdir tree
    for name in grows shrinks holes read-only same; do random_file "tree/$name" 300000; done
    echo small >tree/small
    chmod 444 tree/read-only
    become_user
    on 3 push -q tree .
    inodes=$(stat -c %i hosts/n1/tree/*)
    head -c 200000 /dev/urandom >>tree/grows
    truncate -s 70000 tree/shrinks
    fallocate -p -o 65536 -l 131072 tree/holes
    chmod u+w tree/read-only && flip_byte tree/read-only 5 && chmod u-w tree/read-only
    echo s | tee tree/small >tree/new
    rm -r hosts/n3/tree
    become_user
    on 3 push -q --inplace --block-size 64K tree .
    for host in n{1..3}; do assert_same_tree tree "hosts/$host/tree"; done
    rm hosts/n1/tree/new
    assert_equal "$(stat -c %i hosts/n1/tree/*)" "$inodes"

    for source in grows shrinks; do
        on 3 push -q --inplace - tree/same <"tree/$source"
        assert_copies 3 "tree/$source" tree/same
    done
    assert_equal "$(stat -c %i hosts/n1/tree/*)" "$inodes"
}

@test "an interrupted --inplace leaves a mixed file, which the next push mends" {
    random_file file $((2 * MIB))
    on 1 push -q file copy
    random_file file $((2 * MIB))
    start_fed 1 push --inplace --block-size 64K - copy
    head -c $((MIB + 1)) file >&4
    eventually cmp -s -n "$MIB" file hosts/n1/copy
    kill "$job"
    await_job
    exec 4>&-
    run -0 on 1 push --json --inplace --block-size 64K file copy
    assert_equal "$(sent)" "$MIB"
    assert_copies 1 file copy
}

@test "--inplace notices another writer, and does not go with --atomic" {
    random_file file $((2 * MIB))
    on 1 push -q file copy
    flip_byte file 0
    start_fed 1 push --inplace --block-size 64K - copy
    cat file >&4
    eventually cmp -s file hosts/n1/copy
    flip_byte hosts/n1/copy 100
    exec 4>&-
    await_job
    assert_failure 1
    assert_output --partial 'something else changed it'
    assert_line --regexp '^note +n1 +files may be part old and part new'
    run -2 on 1 push --inplace --atomic file copy
}

@test "zeros do not cross the network, and stay zeros without --sparse" {
    image file
    for option in --no-sync --no-encrypt; do
        rm -rf hosts
        ASAN_OPTIONS+=:detect_leaks=0 strace -f -o trace -e trace=sendmsg,sendto,splice relaycp push -q --local hosts -w n1 "$option" file .
        assert_copies 1 file file
        bytes=$(awk '$(NF - 1) == "=" { sum += $NF } END { print sum }' trace)
        ((bytes > 300000 && bytes < 800000))
    done
    (($(allocated hosts/n1/file) >= 8 * MIB))
}

@test "--sparse makes holes in files, streams and archives, which then fit a small disk" {
    mkdir tree
    image tree/file
    head -c 50000 /dev/zero >tree/small
    tar -C tree --format pax -cf plain.tar .
    gzip -k plain.tar
    small_disk n1 3M
    on 3 push -q --sparse --block-size 5000 --memory 1M tree/ files
    on 3 push -q --sparse - stream <tree/file
    on 3 push -q --sparse --extract plain.tar members
    on 3 push -q --sparse --extract plain.tar.gz unpacked
    for copy in hosts/n{1,3}/{stream,{files,members,unpacked}/file}; do assert_sparse_copy tree/file "$copy"; done
    for folder in files members unpacked; do assert_same_tree tree "hosts/n1/$folder"; done
    assert_equal "$(allocated hosts/n1/files/small)" 0
}

@test "--sparse keeps the holes of a file that is rebuilt, resumed or changed in place" {
    image file
    on 1 push -q --sparse file copy
    flip_byte file 5000
    on 1 push -q --sparse file copy
    assert_sparse_copy file hosts/n1/copy

    random_file hosts/n1/copy $((8 * MIB))
    on 1 push -q --sparse --inplace file copy
    assert_sparse_copy file hosts/n1/copy

    rm hosts/n1/copy
    start_fed 1 push --sparse --block-size 64K - copy
    head -c $((4 * MIB)) /dev/urandom >&4
    eventually has_partial hosts/n1 $((3 * MIB))c
    kill "$job"
    await_job
    exec 4>&-
    eventually no_process_left
    on 1 push -q --sparse file copy
    assert_sparse_copy file hosts/n1/copy
}
