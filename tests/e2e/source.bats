#!/usr/bin/env bats
# A source that changes during the job, and a host that sees the source.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# Everything that a push could change, down to the inodes. The change time is left out for the sake
# of --atomic, which links.
snapshot() { find "$@" -printf '%p %y %i %m %s %T@ %l\n' | sort; }

# rewrite FILE: other bytes, with the same inode, size and time.
rewrite() {
    touch -r "$1" "$WORK/time"
    head -c "$(stat -c %s "$1")" /dev/urandom >"$WORK/bytes"
    dd if="$WORK/bytes" of="$1" conv=notrunc status=none
    touch -r "$WORK/time" "$1"
}

make_release() {
    mkdir "$1"
    for name in a b; do random_file "$1/$name" 300000; done
    touch -d 2020-01-01 "$1"/* "$1"
}

@test "a source that is rewritten or swapped after it was read, with the same sizes and times, fails the job" {
    make_release v1
    make_release v2
    for change in 'rewrite v1/a' 'cp -p v2/a v1/.a && mv v1/.a v1/a' 'ln -sfn v2 current'; do
        ln -sfn v1 current
        start_paused n1 finish 1 push current/ model
        eval "$change"
        resume_job
        assert_failure 2
        assert_line --regexp '^relaycp: current/[ab]: changed while it was being sent$'
        assert_equal "$(ls -A hosts/n1/model)" ''
    done
}

@test "a source that only gets another name or mode is read again, and arrives" {
    make_release v1
    start_paused n1 finish 1 push --write-sums sums v1/ model
    ln v1/a snapshot
    chmod u+r v1/b
    resume_job
    assert_success
    diff -r v1 hosts/n1/model
    (cd hosts/n1/model && xxh128sum -q -c "$OLDPWD/sums")
}

@test "data that the file system first reported as a hole fails the job" {
    truncate -s 1M file
    echo data | dd of=file bs=64K seek=4 conv=notrunc status=none
    ASAN_OPTIONS+=:detect_leaks=0 run -2 strace -o trace -P "$PWD/file" -e inject=ioctl:error=EOPNOTSUPP \
        -e inject=lseek:error=ENXIO:when=3 relaycp push --local hosts -w n1 file .
    assert_line 'relaycp: file: changed while it was being sent'
}

@test "--delete spares a source in DEST that gets new files during the job" {
    for option in --no-sync --atomic; do
        rm -rf hosts
        mkdir -p hosts/n1/dest/above/source
        source=$PWD/hosts/n1/dest/above/source
        echo data >"$source/file"
        start_paused n1 commit 1 push --delete "$option" "$source/" dest
        mkdir "$source/new"
        before=$(snapshot "$source")
        resume_job
        assert_success
        assert_equal "$(snapshot "$source")" "$before"
        cmp "$source/file" hosts/n1/dest/file
    done
}

@test "pushed onto itself, a source keeps its links, its sockets, and what is made meanwhile" {
    mkdir -p hosts/n1/{snap/sub,blobs/folder}
    cd hosts/n1
    echo data | tee blobs/1 blobs/folder/2 >snap/sub/file
    ln -s ../blobs/1 snap/link
    ln -s ../blobs/folder snap/folder
    timeout 0.2 nc -lU snap/socket || true
    cd ../..
    for arguments in 'snap/ snap' 'snap .' 'snap/link snap/link' 'snap/ snap --atomic' 'snap . --atomic'; do
        read -ra words <<<"$arguments"
        before=$(snapshot hosts/n1/{snap,blobs} -mindepth 1)
        on 2 push -q -L --delete "hosts/n1/${words[0]}" "${words[@]:1}"
        assert_equal "$(snapshot hosts/n1/{snap,blobs} -mindepth 1)" "$before"
    done
    diff -r -x socket hosts/n1/snap hosts/n2/snap
    on 2 verify -L --delete hosts/n1/snap .

    start_paused n1 commit 1 push --delete hosts/n1/snap/ snap
    touch hosts/n1/snap/{new,sub/new}
    before=$(snapshot hosts/n1/snap)
    resume_job
    assert_success
    assert_equal "$(snapshot hosts/n1/snap)" "$before"
}

@test "what -L follows, the link that SOURCE goes through, and an archive are sources too" {
    mkdir -p hosts/n1/dest/{v1,blobs}
    echo data >hosts/n1/dest/blobs/1
    ln -s ../blobs/1 hosts/n1/dest/v1/weights
    ln -s v1 hosts/n1/dest/current
    on 1 push -L --delete hosts/n1/dest/current/ dest
    assert_equal "$(cat hosts/n1/dest/{current/,}weights | xargs)" 'data data'

    mkdir tree
    tar cf hosts/n1/dest/t.tar -C tree .
    on 1 push --extract --delete hosts/n1/dest/t.tar dest
    assert_equal "$(ls hosts/n1/dest)" t.tar
    touch tree/t.tar
    tar cf hosts/n1/dest/t.tar -C tree .
    run -1 on 1 push --extract hosts/n1/dest/t.tar dest
    assert_output --partial 'dest/t.tar: is the source itself'
    tar tf hosts/n1/dest/t.tar ./t.tar
}

@test "one source is never written into another" {
    mkdir -p hosts/n1/a b
    touch hosts/n1/a/mine b/other
    run -1 on 1 push hosts/n1/a/ b/ a
    assert_output --partial 'a/other: is the source itself, which the push would change'
    assert_equal "$(ls -A hosts/n1/a)" mine
}

@test "a DEST inside the source is found by any route, and a leftover is no source" {
    require_root
    mkdir -p hosts/n1/{source/sub,volume,.relaycp-12345678-0123456789abcdef.old}
    touch hosts/n1/source/sub/precious
    mount --bind hosts/n1/source/sub hosts/n1/volume
    for destination in volume volume/new absent/../source/sub; do
        run -1 on 1 push --delete hosts/n1/source/ "$destination"
        assert_equal "$(ls -A hosts/n1/source/sub)" precious
    done
    run -2 on 1 push --delete hosts/n1/.relaycp-*.old/ .
    assert_output --partial 'is a leftover of a push'
}

@test "a source is recognised through another mount of its file system" {
    require_root
    mkdir -p export/dest/source hosts/n1
    echo data >export/dest/source/file
    bindfs export hosts/n1
    start_paused n1 commit 1 push --delete export/dest/source/ dest
    touch export/dest/source/new
    resume_job
    assert_success
    assert_equal "$(cd export/dest && echo file source/*)" 'file source/file source/new'
}

@test "a copy of the source's disk, with the same inode numbers and times, is not the source" {
    require_root
    mkdir -p tree/data disk hosts/n1
    echo old >tree/data/file
    mke2fs -q -t ext4 -d tree image 8M
    cp image clone
    mount -o loop image disk
    mount -o loop clone hosts/n1
    echo new >disk/data/file
    on 1 push disk/data/ data
    cmp disk/data/file hosts/n1/data/file
}

@test "leftovers of other pushes in a source are not sent" {
    mkdir tree
    touch tree/{file,.relaycp-12345678.lock,.relaycp-12345678-0123456789abcdef.part}
    run -0 on 1 push tree .
    assert_line --regexp 'warning: skipped tree/.relaycp-.*: a file of another push \(and 1 more\)$'
    assert_equal "$(ls -A hosts/n1/tree)" file
}

@test "an attribute or ACL that cannot be read is skipped with a warning" {
    mkdir tree
    echo data >tree/file
    setfattr -n user.colour -v blue tree/file
    for calls in getxattr:when=3 fgetxattr:when=1 flistxattr:when=2; do
        ASAN_OPTIONS+=:detect_leaks=0 run -0 strace -o /dev/null -e "inject=$calls:error=EIO" \
            relaycp push --local hosts -w n1 tree .
        assert_line --regexp '^relaycp: warning: skipped tree/file: .*(attribute|ACL)'
        cmp tree/file hosts/n1/tree/file
    done
}
