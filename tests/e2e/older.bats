#!/usr/bin/env bats
# --copy-dest, --link-dest, and files that were moved.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

SHARD=300000

# Makes `old` here and on n1 and n2, and `new` as a copy of it. All shards have one size and time.
setup() {
    enter_work_folder
    mkdir -p old/sub hosts/n{1,2}
    for name in 1 2 sub/1 sub/2; do random_file "old/$name" $SHARD; done
    echo small >old/sub/small
    touch old/empty
    find old -exec touch -d '2020-01-01 00:00:00.5' {} +
    for place in new hosts/n{1,2}/old; do cp -a old "$place"; done
}

state_of() { find "$1" -printf '%P %y %m %U %s %T@\n' -type f -exec xxhsum {} + 2>/dev/null | sort; }
linked_files() { find "$1" -type f -links +1 -printf '%P\n' | sort | xargs; }

@test "--copy-dest sends only the blocks that differ, and leaves the older folder as it was" {
    before=$(state_of hosts/n1/old)
    flip_byte new/1 70000
    head -c 1000 /dev/urandom >>new/sub/2
    chmod 600 new/2
    run -0 on 3 push --json --block-size 64K --copy-dest ../old new/ new
    changed=$((65536 + SHARD % 65536 + 1000))
    assert_equal "$(sent)" "$changed $changed $((4 * SHARD + 1006))"
    for host in n{1..3}; do assert_same_tree new "hosts/$host/new"; done
    assert_equal "$(state_of hosts/n1/old)" "$before"
    assert_equal "$(linked_files hosts/n1)" ''
}

@test "--link-dest links just what rsync links: files with equal content and metadata" {
    before=$(state_of hosts/n1/old)
    flip_byte new/1 0
    chmod 600 new/2
    setfattr -n user.note -v new new/sub/1
    rsync -aXc --link-dest ../old new/ hosts/n2/new
    on 1 push -q --link-dest ../old new/ new
    assert_same_tree new hosts/n1/new
    assert_equal "$(linked_files hosts/n1/new)" 'empty sub/2 sub/small'
    assert_equal "$(linked_files hosts/n2/new)" 'empty sub/2 sub/small'

    # Later pushes do not reach through the links.
    flip_byte new/sub/2 0
    chmod 600 new/sub/small
    on 1 push -q --inplace new/ new
    assert_same_tree new hosts/n1/new
    assert_equal "$(state_of hosts/n1/old)" "$before"
}

@test "each block comes from whichever of DEST and the older folders has it" {
    cp -a old hosts/n1/other
    cp -a old hosts/n1/new
    flip_byte hosts/n1/old/1 0
    flip_byte hosts/n1/other/1 100000
    flip_byte hosts/n1/new/1 0
    flip_byte hosts/n1/new/1 100000
    for place in old new; do flip_byte "hosts/n1/$place/2" 0; done
    run -0 on 1 push --json --block-size 64K --link-dest "$PWD/hosts/n1/old" --link-dest \~/other new/ new
    assert_equal "$(sent)" 0
    assert_same_tree new hosts/n1/new
    assert_equal "$(linked_files hosts/n1/other) $(linked_files hosts/n1/old)" '2 '
}

@test "the older version may be the parent's, the folder's own, or one file" {
    sends_nothing() {
        run -0 on 1 push --json "${@:2}"
        assert_equal "$*: $(sent)" "$*: 0"
        cmp new/1 "hosts/n1/$1"
    }
    find new -type f -exec touch {} +
    mkdir hosts/n1/parent
    cp -a old hosts/n1/parent/new
    sends_nothing a/new/1 --copy-dest ../parent new a
    sends_nothing b/new/1 --copy-dest ../old new b
    sends_nothing c/1 --copy-dest ../old --atomic new/ c
    sends_nothing d/1 --copy-dest ../old new/1 d/
    sends_nothing renamed --copy-dest old/1 new/1 renamed
    sends_nothing streamed --copy-dest old/1 --from 'cat new/1' streamed
}

@test "a host serves others from its older folder" {
    for schedule in chain tree binomial; do
        rm -rf hosts/n*/new
        on 4 push -q --schedule "$schedule" --block-size 4K --memory 1M --link-dest ../old new/ new
        for host in n{1..4}; do assert_same_tree new "hosts/$host/new"; done
    done
}

@test "--quick takes an older file on trust, but never a moved one" {
    flip_byte hosts/n1/old/1 0
    flip_byte hosts/n1/old/2 0
    mv new/2 new/renamed-2
    on 1 push -q --quick --link-dest ../old new/ new
    cmp hosts/n1/{old,new}/1
    cmp {,hosts/n1/}new/renamed-2
}

@test "--delete spares an older folder inside DEST" {
    mkdir hosts/n1/dest
    mv hosts/n1/old hosts/n1/dest/previous
    ln -s previous hosts/n1/dest/latest
    run -0 on 1 push --dry-run --delete --link-dest latest new/ dest
    refute_output --partial remove
    for option in --no-sync --atomic; do
        on 1 push -q --delete "$option" --link-dest latest new/ dest
        assert_same_tree old hosts/n1/dest/latest
    done
}

@test "hosts that share an older folder can all link to it" {
    on 6 push -q --link-dest "$PWD/old" new/ new
    assert_equal "$(stat -c %h old/1)" 7
}

@test "a relative older folder that exists only at home, or beside DEST, earns a warning" {
    run -0 on 1 push --copy-dest old new/ far/new
    assert_output --partial "a relative path starts at DEST, so write '~/old'"
    for option in --no-sync --atomic; do
        run -0 on 1 push "$option" --copy-dest old new/ "new$option"
        assert_output --partial "a relative path starts at DEST, so write '../old'"
    done
}

@test "a link that cannot be made becomes a copy, with a warning" {
    small_disk n3 8M
    run -0 --separate-stderr relaycp push --local hosts -w n3 --json --link-dest "$PWD/old" new/ new
    assert_equal "$(sent)" 0
    assert_regex "$(field '.hosts[0].warnings[0]')" 'hard link of --link-dest, which became a copy'
    assert_same_tree new hosts/n3/new
}

@test "an older file that changes after it was compared fails the host, unless it was of no use" {
    random_file first 65536
    random_file unrelated $SHARD
    for case in 'old/1 flip_byte 1' 'old/2 rm 1' 'unrelated rm 0'; do
        read -r source change expected <<<"$case"
        cp "old/$(basename "${source/unrelated/1}")" hosts/n1/donor
        start_fed 1 push --block-size 64K --copy-dest donor - copy
        # The first block differs, so a partial copy shows that the second has been compared.
        { cat first && tail -c +65537 "$source"; } >&4
        await_blocks n1
        if [[ $change == rm ]]; then rm hosts/n1/donor; else flip_byte hosts/n1/donor 70000; fi
        exec 4>&-
        await_job
        assert_equal "$case: $status" "$case: $expected"
        ((expected == 0)) || assert [ ! -e hosts/n1/copy ]
    done
}

@test "a renamed folder is moved without a copy under --delete, and else copied" {
    mv new/sub new/renamed
    for option in --no-sync --atomic; do
        rm -rf hosts/n1/old
        cp -a old hosts/n1/old
        inodes=$(stat -c %i hosts/n1/old/sub/*)
        run -0 on 1 push --json --delete "$option" new/ old
        assert_equal "$(sent)" 0
        assert_same_tree new hosts/n1/old
        assert_equal "$(stat -c %i hosts/n1/old/renamed/*)" "$inodes"
    done
    run -0 relaycp push --local hosts -w n2 --json new/ old
    assert_equal "$(sent)" 0
    diff -r hosts/n2/old/{sub,renamed}
    assert_equal "$(linked_files hosts/n2)" ''
}

@test "moved files are found beside the pushed folder, in older folders, and under each other's names" {
    run -0 on 1 push --json new .
    assert_equal "$(sent)" 0
    assert_same_tree new hosts/n1/new

    mv new/sub new/renamed
    cp -a new/renamed/small new/renamed/twin
    run -0 on 1 push --json --link-dest ../old new/ linked
    assert_equal "$(sent)" 0
    assert_same_tree new hosts/n1/linked
    assert_regex "$(linked_files hosts/n1/linked)" '^1 2 empty renamed/1 renamed/2 renamed/(small|twin)$'

    mkdir logs
    for age in 1 2 3; do random_file logs/$age $((age * 10000)); done
    on 1 push -q logs .
    mv logs/3 logs/4 && mv logs/2 logs/3 && mv logs/1 logs/2
    run -0 on 1 push --json --delete logs .
    assert_equal "$(sent)" 0
    assert_same_tree logs hosts/n1/logs
}

@test "a moved file that is changed or removed during the push is sent after all" {
    for change in 'flip_byte hosts/n1/old/2 100000' 'rm -r hosts/n1/old'; do
        rm -rf hosts/n1/{old,new}
        cp -a old hosts/n1/
        start_paused n1 hashed 2 push --json --block-size 64K new .
        $change
        resume_job
        assert_success
        (($(field '.hosts[0].bytes_sent') > 0))
        for host in n1 n2; do assert_same_tree new "hosts/$host/new"; done
    done
}

@test "a file that DEST keeps is not linked to a second name, and stale small files are all linked" {
    on 1 push -q --link-dest ../old new/ new
    cp -p new/1 new/twin
    on 1 push -q --link-dest ../old new/ new
    assert_equal "$(stat -c %h hosts/n1/new/twin)" 1

    mkdir many hosts/n1/many
    seq 1000 1299 | split -l 1 -d -a 3 - many/
    seq 300 | split -l 1 -d -a 3 - hosts/n1/many/
    cp -a many hosts/n1/older
    on 1 push -q --no-sync --link-dest ../older many/ many
    assert_equal "$(find hosts/n1/many -type f -links 2 | wc -l)" 300
}

@test "twenty older folders need few descriptors" {
    mkdir -p many/{1..40}
    for number in {1..40}; do echo "$number" >"many/$number/file"; done
    for number in {1..20}; do cp -a many "hosts/n1/$number" && options+=(--link-dest "../$number"); done
    (ulimit -n 256 && on 1 push -q --no-sync "${options[@]}" many/ many)
    assert_same_tree many hosts/n1/many
}

@test "a wrong guess only costs the data, and another user's file is no guess" {
    random_file new/1 $SHARD
    touch -r old/1 new/1
    run -0 on 1 push --json new .
    assert_equal "$(sent)" $SHARD
    assert_same_tree new hosts/n1/new

    require_root
    chown -R 2001 hosts/n2/old
    run -0 relaycp push --local hosts -w n2 --json new .
    assert_equal "$(sent)" $((4 * SHARD + 6))
}

@test "the search for moved files looks at only a few names of a crowded DEST" {
    mkdir hosts/n1/crowd
    (cd hosts/n1/crowd && seq 5000 | xargs touch)
    ASAN_OPTIONS+=:detect_leaks=0 strace -f -o trace -e trace=%%stat relaycp push -q --local hosts -w n1 old/sub/small crowd/
    looked_at=$(grep -cE '"[0-9]+"' trace)
    ((looked_at > 0 && looked_at < 100))
}
