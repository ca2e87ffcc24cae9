#!/usr/bin/env bats
# A real NFS, in the virtual machine. Hosts a and b are separate clients, and each has the export as
# its home. Those of the mounts nolock-a and nolock-b keep their locks to themselves.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load ../e2e/common

EXPORT=/tmp/export

# mount_client NAME NUMBER
mount_client() {
    ip netns add "$1"
    ip link add "to-$1" type veth peer name eth0 netns "$1"
    ip address add "198.18.$2.1/24" dev "to-$1"
    ip link set "to-$1" up
    ip -n "$1" address add "198.18.$2.2/24" dev eth0
    ip -n "$1" link set eth0 up
    mkdir -p "/tmp/homes/$1" "/tmp/homes/nolock-$1"
    nsenter "--net=/run/netns/$1" unshare -u sh -ec "hostname $1
        mount -t nfs4 198.18.$2.1:/ /tmp/homes/$1
        mount -t nfs -o vers=3,nolock,port=2049,mountport=20048,mountproto=tcp 198.18.$2.1:$EXPORT /tmp/homes/nolock-$1"
}

setup_file() {
    mount -t tmpfs none /var/lib/nfs
    mkdir -p "$EXPORT" /var/lib/nfs/v4recovery /run/rpcbind
    touch /var/lib/nfs/etab
    mount -t tmpfs none "$EXPORT"
    mount -t nfsd nfsd /proc/fs/nfsd
    exportfs -i -o rw,fsid=0,no_root_squash,insecure "198.18.0.0/16:$EXPORT"
    rpcbind -f >/dev/null 2>&1 3>&- &
    echo $! >/tmp/daemons
    eventually rpcinfo -p >/dev/null 2>&1
    rpc.mountd -F -N 2 -p 20048 >/dev/null 2>&1 3>&- &
    echo $! >>/tmp/daemons
    rpc.nfsd -G 10 -L 10 4
    eventually showmount -e 127.0.0.1 >/dev/null 2>&1
    mount_client a 1
    mount_client b 2
    # The server takes no locks or new files until its grace period is over.
    touch /tmp/homes/a/ready
}

teardown_file() {
    umount /tmp/homes/*
    rpc.nfsd 0
    xargs kill </tmp/daemons
}

setup() {
    export PATIENCE=120
    enter_work_folder
    find "$EXPORT" -mindepth 1 -delete
    ln -s /tmp/homes hosts
    mkdir -p tree/sub
    for name in a sub/b; do random_file "tree/$name" 100000; done
}

push() { relaycp push --local hosts --timeout 120 -w "$@"; }

@test "changed files, --delete and --atomic leave nothing behind" {
    for option in -q --delete --atomic; do
        flip_byte tree/a 5
        flip_byte tree/sub/b 90000
        run -0 push a "$option" --block-size 16K tree/ dest
        refute_output --partial 'left behind'
        assert_same_tree tree "$EXPORT/dest"
        assert_equal "$(ls -A "$EXPORT")" dest
    done
}

@test "--atomic keeps the extras, and says that it took two renames" {
    push a tree/ dest
    mkdir hosts/a/dest/logs
    echo mine >hosts/a/dest/logs/run
    run -0 push a --atomic tree/ dest
    assert_output --partial 'briefly absent'
    assert_equal "$(<"$EXPORT/dest/logs/run") $(ls -A "$EXPORT")" 'mine dest'
}

@test "a replaced or deleted file that a program has open earns a warning, and fails nothing" {
    push a tree/ dest
    mkdir hosts/a/dest/extra
    echo old >hosts/a/dest/extra/file
    exec 5<hosts/a/dest/a 6<hosts/a/dest/extra/file
    flip_byte tree/a 5
    run -0 push a --delete tree/ dest 5<&- 6<&-
    assert_output --partial 'a removed file that is still in use'
    exec 5<&- 6<&-
    push a --delete tree/ dest
    assert_same_tree tree "$EXPORT/dest"
}

@test "clients that share DEST all see the result, with locks and without" {
    tar cf tree.tar -C tree .
    for hosts in a,b nolock-a,nolock-b; do
        for arguments in '--bwlimit 100K tree/' '--atomic tree/' '--extract tree.tar'; do
            read -ra words <<<"$arguments"
            push "$hosts" "${words[@]}" "dest-$hosts"
            for host in ${hosts/,/ }; do diff -r tree "hosts/$host/dest-$hosts"; done
            echo changed >>"$EXPORT/dest-$hosts/a"
        done
    done
    assert_nothing_hidden "$EXPORT"
}

@test "a second job is kept out, with locks and without" {
    for prefix in '' nolock-; do
        rm -f feed && mkfifo feed
        push "${prefix}a" - "${prefix}file" <feed 3>&- &
        exec 4>feed
        locked() { grep -qs process "$EXPORT"/.relaycp-*.lock; }
        eventually locked
        run -1 push "${prefix}b" tree/a "${prefix}file" 4>&-
        assert_output --partial 'another push is writing there'
        cat tree/sub/b >&4
        exec 4>&-
        wait $!
        cmp tree/sub/b "$EXPORT/${prefix}file"
    done
}

@test "a client recognises the source that the launcher reads on the server, or on another client" {
    for view in "$EXPORT" hosts/b; do
        mkdir -p "$EXPORT/dest"
        cp -a tree "$EXPORT/dest/source"
        push a --delete "$view/dest/source/" dest
        diff -r tree "$EXPORT/dest/source"
        rm -r hosts/a/dest
    done
}

@test "clean spares an agent that another client is running from the shared home" {
    printf '#!/bin/sh\nHOME=/tmp/homes/$1 XDG_CACHE_HOME= exec sh -c "$2"\n' >rsh
    chmod +x rsh
    remote() { relaycp "$1" -q -e ./rsh --transport tunnel --timeout 120 -w "${@:2}"; }
    cached() { find "$EXPORT" -name 'relaycp-*' -type f | wc -l; }
    remote pipe b true </dev/null
    mkfifo feed
    remote pipe a -- sh -c 'touch began; cat' <feed 3>&- &
    exec 4>feed
    eventually test -e "$EXPORT/began"
    remote clean b 4>&-
    assert_equal "$(cached)" 1
    exec 4>&-
    wait $!
    remote clean b
    assert_equal "$(cached)" 0
}

@test "a large file goes from one client to another, directly and through the cache, and is rebuilt" {
    cp --remove-destination "$BUILD/tests/faulty-relaycp" "$WORK/bin/relaycp"
    random_file "$EXPORT/large" $((9 * MIB + 1))
    for _ in 1 2; do
        DIRECT_OF_FOUR=2 push a hosts/b/large copy
        cmp "$EXPORT/large" "$EXPORT/copy"
        flip_byte hosts/a/copy 5
    done
}

@test "in a repair the clients of one server have one vote, and their copy is mended once" {
    rm hosts
    mkdir -p hosts/{c,d}
    ln -s /tmp/homes/{a,b,nolock-a} hosts/
    push a,c,d tree/ dest
    flip_byte hosts/a/dest/a 5
    rm hosts/a/dest/sub/b
    run -0 relaycp repair --local hosts --timeout 120 -w a,b,nolock-a,c,d dest
    assert_output --partial 'is the very same as on another host'
    assert_same_tree tree "$EXPORT/dest"
    assert_same_tree tree hosts/c/dest
    assert_nothing_hidden "$EXPORT"
}
