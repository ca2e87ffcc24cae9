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

listing() { (cd "$1" && find . -mindepth 1 -printf "${2:-%p %y %m %n %l\n}" | sort); }

# refused ARCHIVE CAUSE: as a file and as a stream, and nothing changes.
refused() {
    mkdir -p hosts/n{1,2}/dest
    run -1 on 2 push --extract "$1" dest
    assert_output --regexp "^failed  n\[1-2\]  .*$2"
    run -1 on 2 push --extract - dest <"$1"
    assert_output --regexp "$2"
    assert_equal "$(find hosts/n{1,2}/dest -mindepth 1)" ''
}

# unpacks_like ARCHIVE COMMAND...: the command, run in an empty folder, gives the same tree. A plain
# tar takes another way as a stream, so it is tried as one too.
unpacks_like() {
    local format='%p %y %m %n %U:%G %l\n' source sources=("$1")
    [[ $1 != *.tar ]] || sources+=(-)
    rm -rf expected
    "${AS[@]}" mkdir -m "${DEST_MODE:-755}" expected
    (cd expected && LC_ALL=C.UTF-8 "${AS[@]}" "${@:2}" "../$1")
    for source in "${sources[@]}"; do
        rm -rf hosts/n1/dest
        "${AS[@]}" mkdir -p hosts/n1/dest
        chmod "${DEST_MODE:-755}" hosts/n1/dest
        on 1 push -q --no-sync --extract "$source" dest <"$1"
        assert_equal "$1: $(listing hosts/n1/dest "$format")" "$1: $(listing expected "$format")"
        diff -r --no-dereference -x 'fifo*' expected hosts/n1/dest
    done
}

# unpacks_tree ARCHIVE: it holds the folder `tree`.
unpacks_tree() {
    on 1 push -q --no-sync --extract "$1" "from-$1"
    diff -r --no-dereference tree "hosts/n1/from-$1/tree"
}

# small_files FOLDER COUNT SIZE: f000, f001 and so on.
small_files() {
    mkdir -p "$1"
    head -c $(($2 * $3)) /dev/urandom | split -b "$3" -a 3 -d - "$1/f"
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

@test "the common compressors and their parallel forms are unpacked" {
    make_tree
    tar cf a.tar tree
    for tool in 'pigz -b 64' 'pbzip2 -b1' 'xz -0 -T2 --block-size=100k' 'lzma -0' 'pzstd -q' \
        'zstd --long=31' lz4 'lz4 -l' 'lz4 -BD -B4' 'plzip -0 -B 100k' 'compress -f'; do
        $tool -c <a.tar >"${tool// /}"
        unpacks_tree "${tool// /}"
    done
    for tool in gzip bzip2 'xz -0' zstd lz4; do
        { head -c 9999 a.tar | $tool && $tool </dev/null && tail -c +10000 a.tar | $tool; } >"joined.${tool% *}"
        unpacks_tree "joined.${tool% *}"
    done
    for tool in zstd lz4; do
        printf 'P*M\x18\4\0\0\0note' >note
        cat note "joined.$tool" note >"skippable.$tool"
        unpacks_tree "skippable.$tool"
    done
    { head -c 1 joined.xz && sleep 0.2 && tail -c +2 joined.xz; } | on 1 push --extract - slowly
    diff -r --no-dereference tree hosts/n1/slowly/tree
}

@test "every form of tar unpacks as with GNU tar, hard links to links and FIFOs included" {
    make_tree
    ln -P tree/link tree/sub/link
    truncate -s 1M tree/sparse
    echo data >>tree/sparse
    for options in '-H v7' '-H ustar' '-H oldgnu -S' '-H pax -S' '-V label' '-g snapshot' '-b 1'; do
        # shellcheck disable=SC2086
        tar cf a.tar $options tree
        unpacks_like a.tar tar xf
    done
    echo text >BZh91AY
    tar cf signature.tar BZh91AY
    unpacks_like signature.tar tar xf

    # A name that is replaced later leaves its group of links.
    mkfifo fifo
    ln fifo fifo2
    ln -P tree/link third
    tar cf replaced.tar third tree/link tree/sub/link fifo fifo2
    ln -sf elsewhere third
    tar rf replaced.tar third
    unpacks_like replaced.tar tar xf
}

@test "data after the end of a tar is ignored with a warning, and a missing end has a cure" {
    make_tree
    tar cf a.tar -b 1 tree
    pixz -0 <a.tar >indexed.xz
    cat a.tar tree/run >signed.tar
    for archive in indexed.xz signed.tar; do
        run -0 unpacks_tree "$archive"
        assert_output --partial 'other data follows the end of the tar'
    done
    head -c -1024 a.tar >open.tar
    refused open.tar 'add 1024 zero bytes'
    head -c 1024 /dev/zero >>open.tar
    unpacks_tree open.tar
}

# bats test_tags=large
@test "modes and owners are those of GNU tar and unzip, for root and for a user, under any umask" {
    require_root
    mkdir -p tree/{sticky,shared} dos/box
    touch tree/{program,open,group} dos/box/{note,fixed}
    chown 77:78 tree/group
    chmod 6755 tree/program
    chmod 777 tree/open
    chmod 664 tree/group
    chmod 1777 tree/sticky
    chmod 2775 tree/shared
    chmod 444 dos/box/fixed
    tar cf a.tar tree
    zip -qr unix.zip tree
    zip -qrk dos.zip dos
    for user in root ordinary; do
        if [[ $user == ordinary ]]; then
            become_user
            AS=(setpriv --reuid 2001 --regid 2001 --groups 78)
        fi
        for setting in 000:755 027:2755 077:755; do
            umask "${setting%:*}"
            DEST_MODE=${setting#*:}
            unpacks_like a.tar tar xf
            unpacks_like unix.zip unzip -q
            unpacks_like dos.zip unzip -q
        done
    done
}

@test "a zip is unpacked whatever surrounds it, and keeps its names" {
    make_tree
    touch tree/$'cafe\xcc\x81' tree/$'\xe9t\xe9'
    LC_ALL=C.UTF-8 zip -qry plain.zip tree
    zip -qry -fz large.zip tree
    zip -qry -Z bzip2 bzip2.zip tree
    { echo '#!/usr/bin/env python3' && cat plain.zip; } | tee script.zip >adjusted.zip
    zip -qA adjusted.zip
    cat /bin/true large.zip >program.zip
    { cat plain.zip && head -c 30000 /dev/zero; } >padded.zip
    for archive in *.zip; do unpacks_tree "$archive"; done

    python3 - <<'END'
import zipfile
with zipfile.ZipFile('names.zip', 'w') as archive:
    archive.comment = b'long' * 10000
    for name, system in ('unix\\name', 3), ('cafe\u0301', 3), ('dos\\', 0), ('dos\\name', 0):
        entry = zipfile.ZipInfo(name)
        entry.create_system, entry.external_attr = system, 0o644 << 16 if system else 0x20
        archive.writestr(entry, '')
zipfile.ZipFile('nothing.zip', 'w').close()
END
    on 1 push --extract names.zip names
    on 1 push --extract nothing.zip names
    assert_equal "$(LC_ALL=C listing hosts/n1/names '%P %m\n')" $'cafe\xcc\x81 644\ndos 755\ndos/name 644\nunix\\name 644'
}

@test "a zip's second name in Unicode is used, unless the first has been changed since" {
    python3 - <<'END'
import struct, zipfile, zlib
with zipfile.ZipFile('names.zip', 'w') as archive:
    for first, crc_of, second in (('a', 'a', 'd\u00e9j\u00e0\\' + 'longer' * 9), ('shorter' * 9, 'shorter' * 9, '\u00df'),
                                  ('renamed', 'other', 'st\u00e4le'), ('caf\u00e9\\plain', '', ''),
                                  ('sound', 'sound', 'bad\udcff')):
        field = struct.pack('<BI', 1, zlib.crc32(crc_of.encode())) + second.encode(errors='surrogateescape')
        entry = zipfile.ZipInfo(first)
        entry.create_system = 0
        entry.extra = (struct.pack('<HH3s', 0xcafe, 3, b'abc') + struct.pack('<HH', 0x7075, len(field)) + field +
                       struct.pack('<HHBI', 0x5455, 5, 1, 1000000001))
        archive.writestr(entry, first)
END
    on 1 push --extract names.zip names
    cd hosts/n1/names
    assert_equal "$(cat déjà/longer* ß renamed café/plain sound)" "a$(printf 'shorter%.0s' {1..9})renamedcafé\\plainsound"
    assert_equal "$(find . -type f -printf '%Ts\n' | xargs)" '1000000001 1000000001 1000000001 1000000001 1000000001'
}

@test "a cut zip is not mistaken for a zip inside it" {
    make_tree
    zip -q inner.zip tree/run
    zip -q0 -X outer.zip inner.zip tree/large
    inner_end=$((30 + 9 + $(stat -c %s inner.zip)))
    for length in "$inner_end" $((inner_end + 3000)); do
        head -c "$length" outer.zip >cut.zip
        refused cut.zip 'the zip is cut short'
    done
    cat /bin/true cut.zip >program.zip
    refused program.zip 'not a tar, zip or cpio'
}

@test "what cannot be unpacked is named, and not called damaged" {
    make_tree
    tar cf a.tar tree
    7z a -bso0 a.7z tree/run
    7z a -bso0 -tzip -mm=Deflate64 deflate64.zip tree/run
    zip -q -P secret encrypted.zip tree/run
    zip -q -s 300k split.zip tree/large
    tar cM -L 300 -f first.tar -f second.tar tree/large
    lzop <a.tar >a.lzo
    ar rc a.a tree/run
    mksquashfs tree a.squashfs -quiet -no-progress -processors 1 -mem 64M
    genisoimage -quiet tree/sub | gzip >a.iso.gz
    { gzip <a.tar && echo signature; } >signed.gz
    { head -c 1024 /dev/zero && cat tree/run; } >disk.img
    # A frame that declares a window of 4 GiB.
    printf '\x28\xb5\x2f\xfd\0\xb0\1\0\0' >wide.zst
    while read -r archive cause; do
        run -1 on 1 push --extract "$archive" dest </dev/null
        assert_output --partial "$cause"
        refute_output --regexp '[Dd]amaged'
    done <<'END'
a.7z a 7z archive
deflate64.zip deflation-64
encrypted.zip tree/run: is encrypted
split.zip one part of a split zip
split.z01 one part of a split zip
second.tar a multi-volume tar
a.lzo lzop data
a.a an ar archive
a.squashfs a squashfs image
a.iso.gz an ISO 9660 image
disk.img as a disk image does
signed.gz followed by something else
wide.zst a window larger than the limit of
tree/large not a tar, zip or cpio
END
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

@test "many small files, with links, holes and repeated names among them, unpack as with tar" {
    small_files tree/a 300 700
    small_files tree/b 20 30000
    for size in 0 131071 131072 131073; do random_file "tree/a/f100-$size" "$size"; done
    truncate -s 64K tree/a/f200-{hole,ends-in-data}
    echo data | tee -a tree/a/f200-ends-in-data >tree/a/f200-ends-in-hole
    truncate -s 64K tree/a/f200-ends-in-hole
    zip -qr a.zip tree
    for name in f0{0..9}0; do
        ln "tree/a/$name" "tree/a/$name-near"
        ln "tree/a/$name" "tree/b/$name-far"
    done
    chmod 444 tree/a/f0?0
    find tree | cpio --quiet -o -H newc >a.cpio
    tar cSf a.tar --sort=name tree
    # Each round replaces files that may still wait to be written, and some that have links.
    for _ in 1 2 3; do
        small_files new/tree/a 50 900
        tar rf a.tar -C new tree/a
    done
    unpacks_like a.zip unzip -q
    unpacks_like a.cpio cpio --quiet -idF
    unpacks_like a.tar tar xf
    assert_equal "$(listing hosts/n1/dest '%p %Ts %s\n' | grep /f)" "$(listing expected '%p %Ts %s\n' | grep /f)"
    assert_equal "$(stat -c %b hosts/n1/dest/tree/a/f200-hole)" 0
}

@test "a disk that small files fill is named before later damage, and before more input comes" {
    require_root
    mkdir -p hosts/n1
    mount -t tmpfs -o size=512k none hosts/n1
    small_files tree 140 4096
    tar c --sort=name tree | head -c 640000 >cut.tar
    run -1 on 1 push --extract cut.tar dest
    assert_output --regexp 'tree/f[0-9]+: cannot write it: No space left'

    start_fed 1 push --block-size 4K --extract - dest
    cat cut.tar >&4 || true
    eventually is_gone "$job"
    await_job
    assert_failure 1
    assert_output --regexp 'tree/f[0-9]+: cannot write it: No space left'
    assert_nothing_hidden
}

@test "a push that is stopped does not write the small files that wait, and leaves nothing" {
    small_files tree 200 10
    tar czf a.tgz tree
    wrap_host n1 'strace -f --seccomp-bpf -o /dev/null -e trace=pwrite64 -e inject=pwrite64:delay_enter=100000'
    start_on 1 push --agent ./agent --extract a.tgz dest
    has_file() { [[ -n $(find hosts -path '*.part/*' -type f 2>/dev/null) ]]; }
    eventually has_file
    kill -TERM "$job"
    await_job
    assert_failure 143
    eventually no_process_left
    assert_nothing_hidden
}

@test "a cut archive fails, wherever it is cut" {
    make_tree
    tar cf a.tar tree/sub/text tree/large
    head -c 4608 a.tar >between-entries
    refused between-entries 'cut short: the tar has no end marker'
    head -c 200000 a.tar >in-a-file
    refused in-a-file 'tree/large: .*Truncated'
    for tool in gzip zstd xz bzip2 lz4 plzip; do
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
    for tool in gzip zstd xz bzip2 lz4 plzip; do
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
    dd if=/dev/zero of=wiped.tar bs=512 seek=9 count=8 conv=notrunc status=none
    refused wiped.tar 'goes on after its end marker'
    # A download in several parts that was stopped has a hole, and no end.
    dd if=/dev/zero of=wiped.tar bs=512 seek=9 count=100 conv=notrunc status=none
    truncate -s 300000 wiped.tar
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
