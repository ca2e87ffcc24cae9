#!/usr/bin/env bats
# File systems that differ from ext4. tests/nfs has NFS.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

mount_exfat() {
    require_root
    mkdir -p hosts/n1
    truncate -s 32M image
    mkfs.exfat image >/dev/null
    device=$(losetup -f --show image)
    mount.exfat-fuse "$device" hosts/n1 >/dev/null 3>&-
    losetup -d "$device"
}

# The calls that flush, each with the name of its file, one a line.
flushes() {
    ASAN_OPTIONS+=:detect_leaks=0 "${AS[@]}" "${UNDER[@]}" strace -f -y -o trace -e trace=fsync,syncfs,sync \
        relaycp push -q --local hosts -w n1 "$@"
    grep -oP '\w+\(\d*(<[^>]*)?' trace | sed -E 's|\(.*/| |'
}

make_many() {
    mkdir -p tree/sub
    head -c 400 /dev/urandom | split -b 10 -d - tree/sub/f
}

@test "names that DEST takes for one fail the host, and none gets the other's bytes" {
    mount_exfat
    mkdir -p files folders/{Ärger,ärger}
    echo upper >files/xt_MARK.h
    echo lower >files/xt_mark.h
    tar cf files.tar files
    for arguments in 'files/ a' 'files b' 'folders/ c' '--atomic files/ d' '--extract files.tar e'; do
        read -ra words <<<"$arguments"
        run -1 on 1 push "${words[@]}"
        assert_output --partial 'ignores letter case'
    done
    name=$(ls hosts/n1/a)
    cmp "files/$name" "hosts/n1/a/$name"
    assert_nothing_hidden
}

@test "a name that DEST has in another letter case is neither passed off nor deleted" {
    mount_exfat
    mkdir tree hosts/n1/tree
    echo text | tee tree/readme >hosts/n1/tree/README
    for option in --delete --atomic; do
        run -1 on 1 push "$option" tree .
        assert_output --partial 'tree/readme: DEST has this name in another spelling'
    done
    rm hosts/n1/tree/readme
    on 1 push --delete tree .
    diff -r tree hosts/n1/tree
}

@test "a file system with no modes, owners or attributes takes the files, with a warning" {
    mkdir tree
    echo data >tree/file
    wrap_host n1 "strace -f -o /dev/null -e 'inject=/chmod|chown|xattr:error=ENOSYS'"
    run -0 on 1 push --agent ./agent tree .
    assert_line --regexp 'warning: n1: skipped tree/file: cannot set'
    diff -r tree hosts/n1/tree
    chmod 700 hosts/n1/tree/file
    run -0 on 1 push --agent ./agent - tree/file <<<stream
    assert_equal "$(<hosts/n1/tree/file)" stream
}

@test "a hard link that cannot be made is named as the source names it" {
    require_root
    mkdir -p tree/mounted hosts/n1/tree/mounted
    mount -t tmpfs none hosts/n1/tree/mounted
    echo data >tree/a
    ln tree/a tree/mounted/b
    run -0 on 1 push tree .
    assert_line --regexp '^relaycp: warning: n1: skipped tree/(a|mounted/b): a hard link, which became a copy$'
    diff -r tree hosts/n1/tree
}

@test "before Linux 5.8, and on a file system that is not known, every file and folder is flushed" {
    require_root
    make_many
    expected=$(printf 'fsync f%02d\n' {0..39})
    UNDER=(setarch --uname-2.6)
    run -0 flushes tree old-kernel
    assert_equal "$(grep '^fsync f' <<<"$output" | sort)" "$expected"
    for folder in sub old-kernel n1; do assert_line "fsync $folder"; done

    UNDER=()
    rm -r hosts/n1/*
    mkdir export
    bindfs export hosts/n1
    touch -d 2020-01-01 tree/sub/*
    run -0 flushes tree fuse
    assert_equal "$(stat -c %Y export/fuse/tree/sub/f00)" "$(stat -c %Y tree/sub/f00)"
    assert_equal "$(grep '^fsync f[0-9]' <<<"$output" | sort)" "$expected"
    wrap_host n1 'strace -f -o /dev/null -e inject=fsync:error=EIO'
    run -1 on 1 push --agent ./agent tree failing
    assert_output --regexp 'failing/tree/sub/f[0-9]+: cannot flush it: Input/output error'
    [[ ! -e hosts/n1/failing/tree ]]
}

@test "a file that its owner may not read, and a drop box, are flushed by calls that can fail" {
    require_root
    mkdir -p hosts/n1/box
    echo data >file
    tar cf closed.tar --mode 200 file
    become_user
    chmod 300 hosts/n1/box
    run -0 flushes --extract closed.tar box
    assert_line --regexp '^fsync .relaycp-.*part$'
    assert_line --regexp '^syncfs'
    refute_line --regexp '^sync\('
    assert_equal "$(stat -c %a hosts/n1/box/file)" 200
}

@test "where times are whole seconds, --quick trusts and --atomic links what is unchanged" {
    require_root
    mkdir -p tree hosts/n1
    mke2fs -q -t ext4 -I 128 image 8M 2>/dev/null
    mount -o loop image hosts/n1
    echo data >tree/file
    touch -d '2020-01-01 00:00:00.5' tree/file
    on 1 push tree .
    inode=$(stat -c %i hosts/n1/tree/file)
    on 1 push --atomic tree .
    assert_equal "$(stat -c %i hosts/n1/tree/file)" "$inode"
    flip_byte hosts/n1/tree/file 1
    run -0 on 1 push --quick --json tree .
    assert_equal "$(field '.hosts[0].bytes_sent')" 0
}

@test "attributes that describe the file system stay behind, and stay in place" {
    require_root
    mkdir tree
    echo data >tree/file
    for name in trusted.lov trusted.lma trusted.mine user.mine; do setfattr -n "$name" -v source tree/file; done
    on 1 push tree .
    attributes() { getfattr -d -m - hosts/n1/tree/file | grep '=' | xargs; }
    assert_equal "$(attributes)" 'trusted.mine=source user.mine=source'
    setfattr -n trusted.lov -v host hosts/n1/tree/file
    inode=$(stat -c %i hosts/n1/tree/file)
    on 1 push --atomic tree .
    assert_equal "$(attributes) $(stat -c %i hosts/n1/tree/file)" "trusted.lov=host trusted.mine=source user.mine=source $inode"
}

@test "--atomic refuses a folder of an overlay's image before anything is sent, and the cure works" {
    require_root
    mkdir -p layers hosts/n1 tree
    mount -t tmpfs none layers
    mkdir -p layers/{upper,work,lower/{dest,plain/file/inner}}
    touch layers/lower/dest/old tree/file
    random_file tree/large "$MIB"
    mount -t overlay -o "redirect_dir=off,lowerdir=$PWD/layers/lower,upperdir=$PWD/layers/upper,workdir=$PWD/layers/work" none hosts/n1
    run -1 on 1 push --json --atomic tree/ dest
    assert_regex "$(field '.hosts[0].error')" "dest: is a folder of the container's image.*remove it first"
    assert_equal "$(field '.hosts[0].bytes_sent') $(ls -A hosts/n1/dest)" '0 old'
    rm -r hosts/n1/dest
    for _ in 1 2; do on 1 push --atomic tree/ dest; done
    on 1 push --delete tree/ plain
    for folder in dest plain; do diff -r tree "hosts/n1/$folder"; done
    assert_nothing_hidden
    umount hosts/n1
}

@test "a host without /proc takes a single file, and otherwise says what it lacks" {
    require_root
    [[ $(ldd "$BUILD/relaycp") != *san.so* ]] || skip "the sanitizers need /proc"
    printf '#!/bin/sh\nmount -t tmpfs none /proc && exec "$@"\n' >without-proc
    chmod +x without-proc
    wrap_host n1 "unshare -m $PWD/without-proc"
    mkdir tree
    random_file file 1000
    setfattr -n user.colour -v blue file
    on 1 push --agent ./agent file copy
    before=$(stat -c '%i %z' hosts/n1/copy)
    on 1 push --agent ./agent file copy
    assert_equal "$(stat -c '%i %z' hosts/n1/copy)" "$before"
    chmod 640 file
    setfattr -x user.colour file
    on 1 push --agent ./agent file copy
    assert_equal "$(stat -c %a hosts/n1/copy)$(getfattr -d hosts/n1/copy)" 640
    cmp file hosts/n1/copy

    mkdir hosts/n1/small
    mount -t tmpfs -o size=64K none hosts/n1/small
    random_file large "$MIB"
    run -1 on 1 push --agent ./agent large small/
    assert_output --regexp 'needs .* free'

    for way in 'tree/ dest' '--atomic tree/ other' '--atomic file copy'; do
        # shellcheck disable=SC2086
        run -1 on 1 push --agent ./agent $way
        assert_output --partial /proc
    done
}
