#!/usr/bin/env bats
# verify, checksum files, and --dry-run
# shellcheck disable=SC2030,SC2031,SC2154

load common

push_tree() {
    mkdir -p tree/sub
    random_file tree/large 100000
    echo text | tee tree/a tree/b >tree/sub/c
    ln -s a tree/link
    truncate -s 1M tree/sparse
    on "$1" push "${@:2}" tree/ dest
}

snapshot() { find hosts -printf '%p %y %s %m %T@ %C@\n' | sort; }

@test "verify names each difference, folds hosts, and changes nothing" {
    push_tree 4
    run -0 on 4 verify tree/ dest
    assert_output --regexp '^ok      n\[1-4\]  .* match'
    flip_byte hosts/n1/dest/large 5000
    flip_byte hosts/n1/dest/large 9000
    flip_byte hosts/n1/dest/large 99999
    flip_byte hosts/n1/dest/sparse 8192
    rm -r hosts/n[23]/dest/a hosts/n2/dest/sub
    touch hosts/n2/dest/sub hosts/n4/dest/extra
    echo more >>hosts/n3/dest/b
    ln -sf b hosts/n3/dest/link
    before=$(snapshot)
    run -3 on 4 verify -q --block-size 4K tree/ dest
    assert_output - <<'END'
differs n[2-3]  a: missing
differs n3      b: changed in bytes 5-9
differs n1      large: changed in bytes 4096-12287, 98304-99999
differs n3      link: changed (points elsewhere)
differs n1      sparse: changed in bytes 8192-73727
differs n2      sub: wrong kind (is a file, not a folder)
differs n2      sub/c: missing
END
    assert_equal "$(snapshot)" "$before"
}

@test "--json carries the findings, and --delete adds the extra paths" {
    push_tree 3
    flip_byte hosts/n2/dest/large 5000
    touch hosts/n{2,3}/dest/sub/extra hosts/n1/dest/kept.log
    run -3 on 3 verify --json --delete --ignore '*.log' --block-size 4K tree/ dest
    assert_equal "$(field '.hosts[] | .status, has("error")' | xargs)" 'ok false differs true differs true'
    assert_equal "$(field '.findings | tojson')" \
        '[{"path":"large","kind":"changed","ranges":[{"offset":4096,"length":4096}],"hosts":["n2"]},{"path":"sub/extra","kind":"extra","ranges":[],"hosts":["n2","n3"]}]'
}

@test "verify of an absent DEST creates nothing, and a failed host outranks a difference" {
    echo data >file
    run -3 on 2 verify file deep/dest
    assert_output --regexp 'differs n\[1-2\]  dest: missing'
    assert_equal "$(find hosts -mindepth 2)" ''
    ln -s deep hosts/n2/deep
    run -1 on 2 verify file deep/dest
}

@test "verify takes a stream" {
    seq 100000 | on 2 push - file
    seq 100000 | on 2 verify - file
    run -3 on 2 verify --from 'seq 99999' file
}

@test "verify reads the disk, not the page cache" {
    require_root
    truncate -s 32M image
    mkfs.ext4 -q -b 4096 image
    mkdir -p hosts/n1
    mount -o loop image hosts/n1
    { head -c 8192 /dev/urandom && echo FIND-THIS-SPOT && head -c 8192 /dev/urandom; } >file
    on 1 push file .
    cmp file hosts/n1/file
    flip_byte image "$(grep -abo FIND-THIS-SPOT image | cut -d: -f1)"
    cmp file hosts/n1/file
    run -3 on 1 verify file .
}

@test "--write-sums writes what xxh128sum and sha256sum accept" {
    mkdir tree
    for name in - stdin 'back\slash' ' space ' $'\xff'; do echo "$name" >"tree/$name"; done
    ln tree/stdin tree/hard
    push_tree 1 --write-sums sums
    (cd hosts/n1/dest && xxh128sum -c --strict ../../../sums) >checked
    assert_equal "$(grep -ac ': OK$' checked)" 11
    echo odd >tree/$'two\nlines\r'
    run -2 on 1 push --write-sums sums tree/ dest
    assert_output --partial 'put "sha256" in the name'
    on 1 push --write-sums SHA256SUMS tree dest
    (cd hosts/n1/dest && sha256sum -c --strict ../../../SHA256SUMS) >checked
    assert_equal "$(grep -ac ': OK$' checked)" 12
    on 1 verify --sums SHA256SUMS dest
}

@test "the checksum file has the name that a lone file or a stream was given" {
    seq 100000 >file
    on 1 push --write-sums one file dest/renamed
    on 1 push --write-sums two.sha256 - dest/streamed <file
    (cd hosts/n1/dest && xxh128sum -c ../../../one && sha256sum -c ../../../two.sha256)
    on 1 verify --sums one dest/renamed
}

@test "verify --sums reads both tools' forms, and names what differs" {
    push_tree 2
    (
        cd tree || exit
        echo '# made by hand'
        xxh128sum ./a
        xxh128sum --tag b
        sha256sum -b large | sed 's/^[0-9a-f]*/\U&/'
        sha256sum --tag sub/c
    ) 2>/dev/null | sed 's/$/\r/' >sums
    rm -r tree
    on 2 verify --sums sums dest
    flip_byte hosts/n1/dest/large 7
    rm hosts/n[12]/dest/b
    run -3 on 2 verify --sums sums dest
    assert_output $'differs n[1-2]  b: missing\ndiffers n1      large: changed'
    run -3 on 1 verify --sums <(sed -n '2s/\r/ /p' sums) dest
    assert_output --partial 'a : missing (the line ends in a blank'
    echo nonsense >>sums
    run -2 on 2 verify --sums sums dest
    assert_output --partial 'sums: line 6: '
}

@test "verify --sums checks MD5 and the SHA family, whatever the list is called" {
    push_tree 2
    flip_byte hosts/n2/dest/large 7
    for tool in md5sum sha{1,224,384,512}sum 'md5sum --tag' 'sha512sum --tag' xxh128sum; do
        (cd tree && $tool large a sub/c) >MD5SUMS 2>/dev/null
        run -3 on 2 verify --sums MD5SUMS dest
        assert_line --regexp '^ok      n1 '
        assert_equal "$(grep -v ^ok <<<"$output")" 'differs n2  large: changed'
    done
    (cd tree && md5sum a && xxh128sum b && md5sum large && sha1sum sub/c) >mixed 2>/dev/null
    run -0 on 1 verify -q --sums mixed dest
    assert_output ''
}

@test "verify --sums names the cause when a list is of another hash" {
    push_tree 1
    for bits in 128 256 512; do
        (cd tree && b2sum -l "$bits" a large) >sums
        run -3 on 1 verify -q --sums sums dest
        assert_line --regexp "warning: n1: no file matches as .* another hash with $((bits / 4)) digits.*BLAKE2"
    done
    (cd tree && b2sum --tag a) >sums
    run -2 on 1 verify --sums sums dest
    assert_output --partial 'sums: line 1: the checksum is of BLAKE2b'

    # A tag leaves no doubt.
    (cd tree && sha512sum --tag a) >sums
    flip_byte hosts/n1/dest/a 0
    run -3 on 1 verify --sums sums dest
    assert_output 'differs n1  a: changed'
}

@test "verify --sums says why a mistyped name is missing" {
    push_tree 1
    (cd tree && sha256sum a sub/c) | sed 's/  a/   a/; s,/,\\,' >sums
    run -3 on 1 verify --sums sums dest
    assert_line --partial ' a: missing (an extra blank after the checksum'
    assert_line --partial 'sub\c: missing (a backslash counts as part of the name'

    (cd tree && sha256sum a a a) | LC_ALL=C sed '1s/a$/A/; 2s/$/\xc2\xa0/; 3s/$/\xe9/' >sums
    run -3 on 1 verify --sums sums dest
    assert_line --partial 'A: missing (letter case counts'
    assert_line --partial ': missing (the name holds a no-break space'
    assert_line --partial ': missing (the name is not UTF-8'
}

@test "verify --sums gives the same result however the file was saved" {
    push_tree 1
    { printf '\xef\xbb\xbf' && (cd tree && sha256sum a sub/c) | sed 's/$/\r/' | head -c -2; } >windows
    iconv -f UTF-8 -t UTF-16LE windows >utf16
    (cd tree && sha256sum a sub/c) | sed 's/^/\xef\xbb\xbf/' >joined
    { cat windows && printf '\r\n\x1a'; } >dos
    flip_byte hosts/n1/dest/sub/c 0
    for file in windows utf16 joined dos; do
        run -3 on 1 verify --sums "$file" dest
        assert_output 'differs n1  sub/c: changed'
    done
}

@test "--dry-run lists what would be sent and removed, and changes nothing" {
    push_tree 2
    echo new >tree/new
    echo TEXT >tree/a
    mkdir hosts/n2/dest/old
    touch hosts/n2/dest/old/file
    before=$(snapshot)
    run -0 on 2 push -n -q --delete --write-sums sums tree/ dest
    assert_output - <<'END'
send    n[1-2]  a: changed in bytes 0-4
send    n[1-2]  new: missing
remove  n2      old
remove  n2      old/file
END
    assert_equal "$(snapshot)" "$before"
    [[ ! -e sums ]]
}
