#!/usr/bin/env bats
# --extract
# shellcheck disable=SC2030,SC2031,SC2154

load common

make_tree() {
    mkdir -p tree/{empty,sub}
    random_file tree/large 400000
    seq 1000 | tee tree/sub/text $'tree/caf\xc3\xa9' >tree/run
    chmod 750 tree/run
    ln -s sub/text tree/link
}

listing() { (cd "$1" && find . -mindepth 1 -printf '%p %y %m %n %l\n' | sort); }

# refused ARCHIVE CAUSE: as a file and as a stream, and nothing changes.
refused() {
    mkdir -p hosts/n{1,2}/dest
    run -1 on 2 push --extract "$1" dest
    assert_output --regexp "^failed  n\[1-2\]  .*$2"
    run -1 on 2 push --extract - dest <"$1"
    assert_output --regexp "$2"
    assert_equal "$(find hosts/n{1,2}/dest -mindepth 1)" ''
}

@test "every format is unpacked, from a file and from a stream" {
    make_tree
    LC_ALL=C.UTF-8 zip -qry a.zip tree
    ln tree/large tree/sub/hard
    for suffix in tar tar.gz tar.zst tar.xz tar.bz2; do tar caf "a.$suffix" tree; done
    find tree | cpio --quiet -o -H newc >a.cpio
    find tree -depth | cpio --quiet -o -H odc | gzip >a.cpio.gz
    { head -c 9999 a.tar | gzip && tail -c +10000 a.tar | gzip && head -c 100 /dev/zero; } >a.members.gz
    for archive in a.*; do
        [[ $archive != a.zip ]] || rm tree/sub/hard
        on 2 push --extract --block-size 4K "$archive" "file-$archive"
        on 2 push --extract - "stream-$archive" < <(cat "$archive")
        for copy in hosts/n2/{file,stream}-"$archive"/tree; do
            diff -r --no-dereference tree "$copy"
            assert_equal "$(listing "$copy")" "$(listing tree)"
        done
    done
    assert_nothing_hidden
}

@test "a pax archive keeps times, attributes, ACLs, holes and odd names" {
    make_tree
    touch tree/$'\xff' tree/$'cafe\xcc\x81'
    mkfifo tree/fifo
    truncate -s 20M tree/sparse
    echo data | dd of=tree/sparse bs=1M seek=5 conv=notrunc status=none
    setfattr -n user.colour -v blue tree/large
    setfacl -m u:1234:rw tree/run
    chmod 555 tree/sub
    become_user
    tar c --format=pax --xattrs --acls --sparse -C tree . | on 1 push --extract - dest
    assert_same_tree tree hosts/n1/dest
    (($(stat -c %b hosts/n1/dest/sparse) < 100))
}

@test "an archive merges into DEST, and its later entries win" {
    mkdir -p tree/sub hosts/n1/dest/tree/sub
    echo first >tree/file
    ln tree/file tree/sub/hard
    tar cf a.tar tree/file tree/sub/hard
    rm tree/file
    echo second | tee tree/file >tree/sub/skipped.o
    tar rf a.tar tree/file tree/sub/skipped.o
    echo old | tee hosts/n1/dest/{beside,tree/{file,extra}}
    on 1 push --extract --ignore '*.o' a.tar dest
    assert_equal "$(cd hosts/n1/dest && grep -r . | sort | xargs)" 'beside:old tree/extra:old tree/file:second tree/sub/hard:first'
    on 1 push --extract --atomic --delete --ignore '*.o' a.tar dest
    assert_equal "$(cd hosts/n1/dest && grep -r . | sort | xargs)" 'beside:old tree/file:second tree/sub/hard:first'
    assert_nothing_hidden
}

@test "a cut archive fails, wherever it is cut" {
    make_tree
    tar cf a.tar tree/sub/text tree/large
    head -c 4608 a.tar >between-entries
    refused between-entries 'cut short: the tar has no end marker'
    head -c 200000 a.tar >in-a-file
    refused in-a-file 'tree/large: .*Truncated'
    for tool in gzip zstd xz bzip2; do
        "$tool" <a.tar | head -c -3 >"cut.$tool"
        refused "cut.$tool" 'cut short'
    done
    zip -qr - tree | head -c -30 >cut.zip
    refused cut.zip 'cut short'
    echo tree/sub/text | cpio --quiet -o -H newc | head -c 4020 >cut.cpio
    refused cut.cpio 'cannot read the archive'
    : >empty
    refused empty 'the archive is empty'
}

@test "a damaged archive fails, also where libarchive would let it pass" {
    make_tree
    tar cf a.tar tree/sub/text tree/large
    for tool in gzip zstd xz bzip2; do
        "$tool" <a.tar >"bad.$tool"
        flip_byte "bad.$tool" 200000
        # bzip2 gives out a garbled block before it checks it, so the tar reader may object first.
        refused "bad.$tool" "$([[ $tool == bzip2 ]] && echo '(damaged|Damaged tar)' || echo damaged)"
    done
    zip -q0 bad.zip tree/large
    flip_byte bad.zip 200000
    refused bad.zip 'bad CRC'
    cp a.tar wiped.tar
    dd if=/dev/zero of=wiped.tar bs=512 seek=9 count=1 conv=notrunc status=none
    refused wiped.tar 'goes on after its end marker'
    cat a.tar a.tar >joined.tar
    refused joined.tar 'goes on after its end marker'
    flip_byte a.tar 4620
    refused a.tar 'Damaged tar'
    refused tree/sub/text 'not a tar, zip or cpio'
}

@test "no entry touches anything outside DEST" {
    mkdir outside
    echo precious >outside/file
    echo evil >evil
    ln evil second
    ln -s "$PWD/outside" link
    tar cPf dots.tar --transform 's|evil|../../../outside/file|' evil
    tar cf through.tar link --transform 's|evil|link/file|' evil
    tar cPf hard.tar --transform "s|evil|$PWD/outside/file|RS" evil second
    refused dots.tar "contains '..'"
    refused through.tar 'leads through link, which is a symbolic link'
    refused hard.tar 'not among the files before it'

    tar cPf absolute.tar --transform "s|evil|$PWD/outside/file|" evil
    run -0 on 1 push --extract absolute.tar dest
    assert_output --partial 'absolute paths'
    cmp evil "hosts/n1/dest$PWD/outside/file"

    ln -s "$PWD/outside" hosts/n1/dest/link
    ln -s "$PWD/outside/file" hosts/n1/dest/second
    tar cf into.tar --transform 's|evil|link/file|' evil
    run -1 on 1 push --extract into.tar dest
    assert_output --partial 'dest/link: is a symbolic link, and the archive has paths that lead through it'
    tar c second | on 1 push --extract - dest
    assert_equal "$(grep -r . outside)" outside/file:precious
}

@test "an ordinary user can unpack over a read-only DEST" {
    make_tree
    chmod 555 tree
    tar cf a.tar --format=pax -C tree .
    become_user
    for option in --no-sync --no-sync --atomic; do
        on 1 push --extract "$option" a.tar dest
        assert_same_tree tree hosts/n1/dest
        assert_nothing_hidden
    done
}
