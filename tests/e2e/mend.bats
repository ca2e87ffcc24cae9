#!/usr/bin/env bats
# `repair`, and `verify` with no source. repair.bats has the mending that a push does.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# spread COUNT
spread() {
    mkdir -p data/sub
    random_file data/large $((2 * MIB))
    random_file data/other 100000
    seq 20 | split -l 1 - data/sub/small
    ln data/other data/sub/twin
    ln -s large data/link
    on "$1" push -q --write-sums xxh data/ data
}

assert_mended() {
    local host
    for host; do assert_same_tree data "hosts/$host/data"; done
    assert_nothing_hidden
}

findings() { field '.findings[] | "\(.path) \(.kind) \(.hosts | join(","))"'; }

@test "verify with no source names each path that differs, with the hosts by version" {
    spread 5
    run -0 on 5 verify data
    assert_output --regexp '^ok +n\[1-5\] +2.1 MiB match'
    flip_byte hosts/n2/data/large 7
    flip_byte hosts/n4/data/large 7
    flip_byte hosts/n5/data/large 8
    rm -r hosts/n3/data/sub
    ln -sf other hosts/n1/data/link
    touch -d 2001-01-01 hosts/n1/data/other
    run -3 --separate-stderr on 5 verify --json --failed-hosts failed data
    assert_equal "$(findings | xargs)" 'large version n1,n3 large version n2,n4 large version n5 link version n2,n3,n4,n5 link version n1 sub version n1,n2,n4,n5 sub missing n3'
    assert_regex "$(field '.findings[0].detail')" "$(xxh128sum <data/large | cut -c -32)"
    run -3 on 5 verify --ignore large --ignore link --failed-hosts failed data
    assert_equal "$(<failed)" n3
    assert_line --regexp '^most +n\[1-2,4-5\] +sub: a folder$'
    assert_line --regexp '^ok +n\[1-2,4-5\] +97.7 KiB match'
}

@test "repair mends a flipped byte, a missing file, a wrong kind and an emptied host" {
    spread 6
    flip_byte hosts/n1/data/large 1000000
    rm hosts/n2/data/sub/twin
    rm hosts/n3/data/link
    mkdir hosts/n3/data/link
    rm -r hosts/n4/data
    run -0 on 6 repair -n data
    assert_line --regexp '^send +n1 +large: changed$'
    [[ ! -e hosts/n4/data ]]
    untouched=$(find hosts/n{5,6} -printf '%p %C@\n')
    run -0 --separate-stderr on 6 repair --json --block-size 64K data
    assert_equal "$(findings | xargs)" '. missing n4 large changed n1 link wrong-kind n3 sub/twin missing n2'
    assert_equal "$(field '.hosts[0].bytes_sent')" 65536
    assert_equal "$(find hosts/n{5,6} -printf '%p %C@\n')" "$untouched"
    assert_mended n{1..6}
    run -0 on 6 verify data
}

@test "with no majority a path is named and left, the rest is mended, and nothing is deleted" {
    spread 4
    flip_byte hosts/n1/data/large 1
    flip_byte hosts/n2/data/large 1
    rm hosts/n4/data/link hosts/n3/data/sub/smallaa hosts/n1/data/sub/smallab
    echo extra >hosts/n3/data/extra
    mkdir -p hosts/n1/data/sub/smallab/precious
    cp hosts/n1/data/large wrong
    run -3 on 4 repair data
    assert_line --regexp '^differs +n\[1-2\] +large: version 1 of 2'
    assert_line --regexp '^differs +n\[3-4\] +large: version 2 of 2'
    assert_line --regexp '^differs +n3 +extra: a file of 6 B'
    assert_line --regexp '^differs +n1 +sub/smallab: version 2 of 2, a folder$'
    assert_line --regexp '^mended +n4 +link: missing$'
    cmp wrong hosts/n2/data/large
    cmp data/large hosts/n3/data/large
    cmp data/sub/smallaa hosts/n3/data/sub/smallaa
    assert_equal "$(find hosts -name extra -o -name precious | sort | xargs)" 'hosts/n1/data/sub/smallab/precious hosts/n3/data/extra'
}

@test "a file or link where most hosts have a folder is named, and stays" {
    spread 5
    mv hosts/n1/data/sub hosts/n1/elsewhere
    ln -s ../elsewhere hosts/n1/data/sub
    rm -r hosts/n2/data/sub
    echo notes >hosts/n2/data/sub
    for option in --no-sync --sums=xxh; do
        run -3 on 5 repair "$option" data
        assert_line --regexp '^differs +n1 +sub: version 2 of 3, a symbolic link'
        assert_equal "$(readlink hosts/n1/data/sub) $(<hosts/n2/data/sub)" '../elsewhere notes'
    done
}

@test "hosts that see one copy have one vote" {
    spread 3
    mkdir hosts/n{4..6}
    for host in n{4..6}; do ln -s ../n3/data "hosts/$host/data"; done
    flip_byte hosts/n3/data/large 1
    rm hosts/n3/data/sub/smallaa
    run -3 on 6 verify data
    assert_line 'relaycp: warning: n[4-6]: data is the very same as on another host, and counts as one copy'
    assert_line --regexp '^differs +n\[3-6\] +large: version 2 of 2'
    run -0 on 6 repair data
    assert_mended n{1..3}
}

# put_on_disk FILE BYTE: sets the byte before its MARKER in the file system's image, not in the cache.
put_on_disk() {
    local offset
    cat "$1" >/dev/null
    grep -abo MARKER image | while IFS=: read -r offset _; do
        printf %s "$2" | dd of=image bs=1 seek=$((offset - 1)) conv=notrunc status=none
    done
}

@test "repair goes by the disk, whether the damage is there or in the cache" {
    require_root
    mkdir -p hosts/n1 data
    truncate -s 32M image
    mkfs.ext4 -q image
    mount -o loop image hosts/n1
    { echo xMARKER && head -c 1M /dev/urandom; } >data/large
    on 3 push -q data .
    put_on_disk hosts/n1/data/large y
    cmp data/large hosts/n1/data/large
    run -0 on 3 repair data
    assert_line --regexp '^mended +n1 +large: changed$'
    dd if=hosts/n1/data/large iflag=direct bs=1M status=none | cmp data/large -
    flip_byte hosts/n1/data/large 0
    sync hosts/n1/data/large
    put_on_disk hosts/n1/data/large x
    run -1 cmp data/large hosts/n1/data/large
    rm hosts/n3/data/large
    run -0 on 3 repair data
    cmp data/large hosts/n3/data/large
}

@test "hosts that cannot be reached do not let a minority win" {
    spread 5
    flip_byte hosts/n1/data/large 1
    flip_byte hosts/n2/data/large 1
    wrap_host 'n[45]' false
    run -1 on 5 repair --agent ./agent data
    assert_line --regexp '^differs +n3 +large: version 2 of 2'
    cmp data/large hosts/n3/data/large
}

@test "--sums says what is right, against any majority, in every kind of list" {
    spread 3
    (cd data && sha256sum large sub/* >../sha256 && md5sum large sub/* >../md5)
    for list in xxh sha256 md5; do
        flip_byte hosts/n1/data/large 1
        flip_byte hosts/n2/data/large 1
        rm hosts/n{2,3}/data/sub/smallaa
        run -0 on 3 repair --sums "$list" data
        assert_line --regexp '^mended +n\[1-2\] +large: changed$'
        for host in n{1..3}; do diff -r data "hosts/$host/data"; done
    done
}

@test "--sums follows links within the folder, and takes absolute names and mixed lists" {
    spread 2
    on 2 push -q data/ "$PWD/shared"
    for host in n1 n2; do ln -s sub "hosts/$host/data/way" && ln -s /etc/passwd "hosts/$host/data/out"; done
    (cd hosts/n1/data && sha256sum link && md5sum way/smallaa) >mixed
    flip_byte hosts/n2/data/large 1
    rm hosts/n2/data/{link,sub/smallaa}
    run -0 on 2 repair --sums mixed data
    (cd hosts/n2/data && sha256sum -c --quiet <(head -n 1 "$OLDPWD/mixed") && [[ -L link ]])
    cmp data/sub/smallaa hosts/n2/data/sub/smallaa
    sha256sum "$PWD/shared/large" >absolute
    run -0 on 1 repair --sums absolute "$PWD/shared/"
    run -0 on 1 repair --sums absolute "$PWD/shared/large"
    (cd hosts/n1/data && sha256sum out) >>absolute
    run -3 on 2 repair --sums absolute data
    assert_equal "$(grep -c '^lost .*lies outside PATH' <<<"$output")" 2
    assert_line --partial 'warning: no line of the checksum file matches on any host'
    ln -sf /dev/null hosts/n2/data/large
    run -3 on 2 repair --sums xxh data
    assert_equal "$(readlink hosts/n2/data/large)" /dev/null
}

@test "--sums reads nothing but the listed files, so other folders need not be readable" {
    spread 2
    mkdir -p hosts/n{1,2}/data/{lost+found,sub/private,theirs}
    touch hosts/n{1,2}/data/{theirs/unrelated,sub/unrelated}
    flip_byte hosts/n2/data/sub/smallaa 0
    become_user
    chmod 0 hosts/n{1,2}/data/{lost+found,sub/private}
    wrap_host n1 "strace -f -o $PWD/trace -e trace=open,openat,openat2"
    run -0 on 2 repair --agent ./agent --sums xxh data
    assert_line --regexp '^mended +n2 +sub/smallaa: changed$'
    cmp data/sub/smallaa hosts/n2/data/sub/smallaa
    grep -q smallaa trace
    run ! grep unrelated trace
}

@test "--sums finds the only good copy behind a chain of links that its host has lost" {
    mkdir -p hosts/n{1,2}/data/{snapshots/v2,blobs,closed}
    echo right >hosts/n2/data/blobs/content
    echo wrong >hosts/n1/data/blobs/content
    ln -s ../../blobs/content hosts/n1/data/snapshots/v2/weights
    ln -s snapshots/v2 hosts/n1/data/latest
    ln -s loop/on hosts/n1/data/loop
    printf "$(echo right | sha256sum | cut -c -64)  %s\n" latest/weights loop/file >sums
    become_user
    chmod 0 hosts/n{1,2}/data/closed
    run -3 on 2 repair --sums sums data
    assert_line --regexp '^lost +n\[1-2\] +loop/file: '
    assert_equal "$(cat hosts/n{1,2}/data/latest/weights | xargs)" 'right right'
}

@test "--sums makes a folder that a link passes through, and begins again only for a target that is not listed" {
    mkdir -p hosts/n1/data/through hosts/n2/data
    for host in n1 n2; do
        echo right >"hosts/$host/data/file"
        ln -s through/../file "hosts/$host/data/far"
        ln -s file "hosts/$host/data/near"
        ln -s loop/on "hosts/$host/data/loop"
    done
    (cd hosts/n1/data && sha256sum file near | sed 'p; s/near/loop/' | uniq) >sums
    run -3 on 2 repair -v --sums sums data
    refute_output --partial 'beginning again'
    (cd hosts/n1/data && sha256sum far) >sums
    run -0 on 2 repair -v --sums sums data
    assert_equal "$(grep -c 'beginning again' <<<"$output")" 1
    assert_equal "$(<hosts/n2/data/far)" right
}

@test "--sums leaves a folder alone that has taken a listed file's place, and allows for a silent host" {
    spread 3
    rm hosts/n1/data/large hosts/n{1,2}/data/sub/smallaa
    mkdir hosts/n1/data/large
    touch hosts/n1/data/large/kept
    wrap_host n3 false
    run -1 on 3 repair --agent ./agent --sums xxh data
    assert_line --regexp '^differs +n1 +large: version . of 2, a folder'
    assert_line --regexp '^lost .* sub/smallaa: no host that answered has a file'
    [[ -e hosts/n1/data/large/kept ]]
}

@test "a listed file that no host has right is named, and contradicting lines are refused" {
    spread 2
    flip_byte hosts/n1/data/large 1
    flip_byte hosts/n2/data/large 2
    rm hosts/n{1,2}/data/sub/smallaa hosts/n2/data/sub/smallab
    run -3 --separate-stderr on 2 repair --json --sums xxh data
    assert_equal "$(findings | xargs)" 'large lost n1,n2 sub/smallaa lost n1,n2 sub/smallab missing n2'
    cmp data/sub/smallab hosts/n2/data/sub/smallab
    run -0 on 2 repair --sums xxh --ignore large --ignore sub/ data
    xxh128sum data/large | sed 's/data.large/other/' >>xxh
    run -2 on 2 repair --sums xxh data
    assert_line --partial 'other: the checksum file has two contents for it'
}

@test "a mended file gets the metadata that most hosts have" {
    spread 4
    chmod 777 hosts/n1/data/large
    rm hosts/n4/data/large
    run -0 on 4 repair data
    assert_mended n{2..4}
}

@test "a file that cannot be read counts as damaged" {
    spread 3
    become_user
    chmod 0 hosts/n2/data/large
    run -3 on 3 verify data
    assert_line --regexp '^differs +n2 +large: version 2 of 2, a file that cannot be read: Permission denied$'
    run -0 on 3 repair data
    assert_mended n{1..3}
}

@test "a lone file is compared and mended too" {
    random_file model 300000
    on 3 push model .
    flip_byte hosts/n2/model 5
    run -3 on 3 verify model
    run -0 on 3 repair --atomic model
    assert_copies 3 model model
}

@test "when the host that gives the files dies, another gives the rest" {
    spread 4
    rm -r hosts/n4/data
    start_on 4 repair --bwlimit 512K data
    eventually test -n "$(eventually sh -c 'find hosts/n4 -type f -size +100k | grep .')"
    kill -KILL "$(agent_of n1)"
    await_job
    assert_failure 1
    assert_line --regexp '^failed +n1 '
    refute_line --regexp '^lost '
    assert_mended n{2..4}
}

@test "random trees are mended, and joined, as rsync would copy them" {
    for ((seed = ${FIRST_SEED:-1}; seed < ${FIRST_SEED:-1} + ${SEEDS:-12}; seed++)); do
        mkdir -p "$WORK/files/$seed/hosts/n"{1..5}
        cd "$WORK/files/$seed"
        "$PROJECT/tests/tools/random-tree" "$seed" data old
        for host in n{1..3}; do cp -a data "hosts/$host/"; done
        cp -a old hosts/n4/data
        kept=$(cd hosts/n4/data && find . | sort)
        options=(--no-sync --block-size 4K)
        ((seed % 2)) || options+=(--atomic)
        run on 5 repair "${options[@]}" data
        ((status == 0 || status == 3)) || fail "seed $seed: $output"
        assert_equal "seed $seed: $(comm -23 <(echo "$kept") <(cd hosts/n4/data && find . | sort))" "seed $seed: "
        run on 5 verify --json data
        # Only what n4 has besides, or in a folder's place, may be left.
        assert_equal "seed $seed: $(field '.findings | group_by(.path)[] | select(all(.hosts != ["n4"])) | .[0].path')" "seed $seed: "
        remove_all hosts/n{2,3,5}/data
        run -0 on 3 allgather "${options[@]}" data
        for host in n2 n3; do assert_same_tree data "hosts/$host/data"; done
    done
}
