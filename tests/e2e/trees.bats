#!/usr/bin/env bats
# Folders. rsync is the judge.
# shellcheck disable=SC2030,SC2031,SC2154

load common

make_every_kind() {
    mkdir -p tree/{empty,read-only/inner,shared,many}
    (
        cd tree || exit
        random_file large 300001
        head -c 60000 /dev/urandom | split -b 100 -a 3 - many/f
        echo text | tee plain read-only/inner/file $'odd \n\xff' >attributes
        touch zero
        ln plain shared/second-name
        ln -s plain link
        ln -s nowhere dangling
        mkfifo fifo
        truncate -s 1G sparse hole
        echo data | dd of=sparse bs=1M seek=500 conv=notrunc status=none
        setfattr -n user.colour -v blue attributes shared
        setfacl -m u:1234:rw,g::-,g:77:r attributes
        setfacl -d -m g:77:rx shared
        chmod 4755 large
        chmod 400 attributes
        touch -h -d '1999-12-31 23:59:59.987654321' link plain empty
        chmod 555 read-only/inner read-only
    )
}

# like_rsync ARGUMENT...: both tools get the same, and must leave the same. The last is DEST.
like_rsync() {
    mkdir -p hosts/n1 by-rsync
    on 1 push "$@"
    set -- "${@/#--ignore/--exclude}"
    rsync -aHSAX --mkpath "${@:1:$#-1}" "by-rsync/${*: -1}"
    assert_equal "$(cd hosts/n1 && find . -printf '%p %y %m %l\n' | sort)" "$(cd by-rsync && find . -printf '%p %y %m %l\n' | sort)"
    diff -r --no-dereference by-rsync hosts/n1
}

@test "every kind of entry arrives as rsync -aHSAX leaves it, for an ordinary user" {
    make_every_kind
    become_user
    on 2 push --block-size 16K tree .
    for host in n1 n2; do
        assert_equal "$(rsync -aHAXni --delete --modify-window=-1 tree "hosts/$host")" ''
        diff -r --no-dereference -x fifo -x sparse -x hole tree "hosts/$host/tree"
    done
    cmp -i 499M -n 2M tree/sparse hosts/n2/tree/sparse
    (($(stat -c %b hosts/n2/tree/sparse) + $(stat -c %b hosts/n2/tree/hole) < 100))
    assert_nothing_hidden
}

@test "changes of every kind are mended in an old tree, read-only folders included" {
    make_every_kind
    truncate -s 9M tree/sparse tree/hole
    for option in --quick --atomic; do
        become_user
        on 1 push tree/read-only/ dest
        on 1 push tree .
        (
            cd hosts/n1/tree || exit
            chmod u+w read-only/inner attributes
            echo wrong >read-only/inner/file
            chmod 555 read-only/inner
            setfattr -n user.stale -v 1 attributes zero many
            setfacl -m u:99:r large empty
            setfacl -k shared
            cp --remove-destination -p plain shared/second-name
            ln -sf elsewhere link
            echo data | dd of=hole bs=1M seek=2 conv=notrunc status=none
        )
        become_user
        on 1 push "$option" tree .
        on 1 push "$option" tree/read-only/ dest
        assert_same_tree tree hosts/n1/tree
        assert_same_tree tree/read-only hosts/n1/dest
        assert_nothing_hidden
    done
}

@test "root keeps owners and devices, and an ordinary user is told what was skipped" {
    require_root
    mkdir tree
    echo data >tree/file
    mknod tree/null c 1 3
    mknod tree/zero c 1 5
    ln -s file tree/link
    chown -h 12:34 tree/file tree/link
    chmod 6755 tree/file
    on 1 push tree by-root
    assert_same_tree tree hosts/n1/by-root/tree
    become_user
    run -0 on 3 push tree by-user
    assert_line --regexp '^relaycp: warning: n\[1-3\]: skipped tree/(null|zero): a device \(and 1 more\)$'
}

@test "a socket is skipped with a warning" {
    mkdir tree
    timeout 0.2 nc -lU tree/socket || true
    run -0 on 1 push tree .
    assert_line 'relaycp: warning: skipped tree/socket: a socket'
    [[ -d hosts/n1/tree && ! -e hosts/n1/tree/socket ]]
}

@test "SOURCE and DEST follow rsync" {
    mkdir -p a/sub b/sub empty
    touch a/sub/1 b/sub/2 b/3 file
    chmod 750 a
    ln -s a link
    like_rsync a d1
    like_rsync a/ d2
    like_rsync a/. d3/
    like_rsync a/ b/ d4
    like_rsync a b/sub file x/y/d5
    like_rsync link/ d6
    like_rsync link d7/
    like_rsync a/sub/.. d8
    like_rsync empty d9/
    like_rsync "$PWD/a//sub" d10
}

@test "--ignore means what rsync's --exclude does" {
    mkdir -p top/{a/{b,log},log,c/a/b,.git}
    touch top/{x.o,x.c,'[x]','a+b',a/y.o,a/b/z.c,a/log/1,log/2,c/log,c/a/b/w,.git/HEAD}
    index=0
    for pattern in '*.o' log log/ /log /top/log a/b '/a/b' 'a/*' 'a/**' '**/b' 'top/**/w' 'x.?' '[xy].[!c]' \
        '\[x\]' a+b '.*' 'a/***' '/*/*.o'; do
        like_rsync --ignore "$pattern" top "d$((index++))"
        like_rsync --ignore "$pattern" top/ "d$((index++))"
    done
}

@test "a file and a folder replace each other as with rsync" {
    mkdir -p tree/{was-file,was-link} outside
    touch tree/{was-file/a,was-link/b,was-empty,was-full}
    for root in hosts/n1 by-rsync; do
        mkdir -p "$root"/tree/{was-empty,was-full/precious}
        touch "$root/tree/was-file"
        ln -s "$PWD/outside" "$root/tree/was-link"
    done
    run -1 on 1 push tree .
    assert_output --partial 'tree/was-full: is a folder that is not empty, where the source has a file; --delete'
    [[ -d hosts/n1/tree/was-full/precious ]]
    like_rsync --delete tree .
    rmdir outside
}

@test "links that leave the folder earn a warning that names -L, which sends their targets" {
    mkdir -p cache/{blobs,snapshots/main/sub}
    echo weights >cache/blobs/1f
    ln -s ../../blobs/1f cache/snapshots/main/model.bin
    ln -s ../model.bin cache/snapshots/main/sub/inside
    run -0 on 1 push cache/snapshots/main/ model
    assert_line --regexp '^relaycp: warning: model.bin is a link .* -L sends'
    run -0 on 1 push cache whole
    refute_output --partial warning
    on 1 push -L cache/snapshots/main/ model
    [[ ! -L hosts/n1/model/model.bin && $(<hosts/n1/model/sub/inside) == weights ]]
}

@test "so do absolute links that lead out of it, and no others" {
    mkdir -p store env/lib
    ln -s env alias
    ln -s "$PWD/env/lib" env/inside
    ln -s "$PWD/alias/lib/later" env/inside-too
    run -0 on 1 push -q env .
    assert_output ''
    ln -s "$PWD/store" env/lib/outside
    ln -s "$PWD/env/../env-other" env/lib/outside-too
    run -0 on 1 push -q env .
    assert_output --regexp '^relaycp: warning: env/lib/outside.* and 1 more are links to things that are not being sent'
}

@test "-L refuses a loop and a dangling link" {
    mkdir -p loop/inner dangling
    ln -s .. loop/inner/up
    ln -s nowhere dangling/link
    run -2 on 1 push -L loop .
    assert_output --regexp 'loop/inner/up: .*loop'
    run -2 on 1 push -L dangling .
    assert_output --regexp 'dangling/link: .*nowhere'
}

@test "two sources that would land on one name are refused" {
    mkdir a b
    touch a/same b/same
    run -2 on 1 push a/same b/same dest
    assert_output 'relaycp: b/same: would land on the same name as a/same'
    run -2 on 1 push a/ b/ dest
    [[ ! -e hosts ]]
}

@test "an unreadable file or folder is named, unless it is ignored" {
    mkdir -p tree/closed hosts/n1/tree
    echo secret >tree/secret
    touch hosts/n1/tree/extra
    become_user
    chmod 0 tree/closed tree/secret
    run -2 on 1 push --delete --ignore closed tree .
    assert_output --regexp 'tree/secret: Permission denied'
    run -2 on 1 push --delete --ignore secret tree .
    assert_output --regexp 'tree/closed.*Permission denied'
    [[ -e hosts/n1/tree/extra ]]
    on 1 push --ignore secret --ignore closed tree .
}

@test "of several folders, the one that cannot be read is named" {
    mkdir -p tree/{a,b,c}/sub
    become_user
    for name in a b c; do
        for mode in 0 100 400; do
            chmod "$mode" "tree/$name"
            run -2 on 1 push tree .
            assert_output --regexp "^relaycp: tree/$name(/sub)?: Permission denied$"
            chmod 755 "tree/$name"
        done
    done
}

# bats test_tags=large
@test "a deep tree arrives, and a path past the limit is refused" {
    path=$(printf 'd/%.0s' {1..1849})ab
    mkdir -p "tree/${path%ab}"
    echo data >"tree/$path"
    on 1 push --atomic tree/ dest
    on 1 push --atomic tree/ dest
    assert_copies 1 "tree/$path" "dest/$path"
    touch "tree/${path}c"
    run -2 on 1 push tree/ dest
    assert_output --partial 'longer than the limit of 3700 bytes'
}

@test "many small files take one flush a file system, not one each" {
    mkdir tree
    head -c 5000 /dev/urandom | split -b 10 -a 3 - tree/
    ASAN_OPTIONS+=:detect_leaks=0 strace -f -o trace -e trace=fsync,fdatasync,syncfs relaycp push --local hosts -w n1 tree .
    assert_equal "$(grep -oP '\w+(?=\()' trace | xargs)" 'syncfs syncfs'
}
