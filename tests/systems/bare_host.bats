#!/usr/bin/env bats
# The static program on a host with only busybox: no locales, no character set converters, no
# /var/tmp, and a user who has no name.
# shellcheck disable=SC2016,SC2030,SC2031,SC2034,SC2154

load ../e2e/common

setup_file() {
    require_root
    ROOT=$("$PROJECT/tests/tools/system-root" busybox)
    export ROOT
}

setup() {
    enter_work_folder
    cp "$BUILD/relaycp-static" "$WORK/bin/relaycp"
    mkdir -p tree/café
    random_file tree/café/大きい $((2 * MIB))
    ln tree/café/大きい tree/härd
    ln -s café/大きい tree/sÿmbolic
    touch tree/$'\xe9t\xe9' tree/$'cafe\xcc\x81'
    setfattr -n user.clé -v é tree/härd
    become_user
    AS=("$PROJECT/tests/tools/in-root" --bind "$WORK" --chdir "$PWD" "$ROOT"
        sh -c 'rm -r /var && exec nsenter -F -S 2001 -G 2001 env "$@"' - "PATH=$WORK/bin:/bin")
}

@test "a tree arrives, and is verified" {
    on 2 push --write-sums SHA256SUMS tree/ dest
    assert_same_tree tree hosts/n2/dest
    on 2 verify tree/ dest
    on 2 verify --sums SHA256SUMS dest
}

@test "names outside ASCII come out of every kind of archive as they went in" {
    export LC_ALL=C.UTF-8
    tar cf gnu.tar tree
    tar cf pax.tar --format pax --xattrs tree
    find tree | cpio --quiet -o -H newc >newc.cpio
    zip -qry plain.zip tree
    for archive in gnu.tar pax.tar newc.cpio plain.zip; do
        on 1 push --extract "$archive" "$archive"
        diff -r --no-dereference tree "hosts/n1/$archive/tree"
    done
    assert_equal "$(getfattr --only-values -n user.clé hosts/n1/pax.tar/tree/härd)" é

    python3 - <<'END'
import struct, zipfile, zlib
with zipfile.ZipFile('dos.zip', 'w') as archive:
    entry = zipfile.ZipInfo('cafe')
    field = struct.pack('<BI', 1, zlib.crc32(b'cafe')) + 'caf\u00e9\\file'.encode()
    entry.create_system, entry.extra = 0, struct.pack('<HH', 0x7075, len(field)) + field
    archive.writestr(entry, 'text')
END
    on 1 push --extract dos.zip dos
    assert_equal "$(<hosts/n1/dos/café/file)" text
}

@test "commands and programs run" {
    on 2 pipe -- sh -c 'cat >copy' <tree/härd
    assert_copies 2 tree/härd copy
    run -0 on 2 run -q --copy -- relaycp --version
    assert_line --regexp '^n2: relaycp '
    on 2 probe --iterations 2
}
