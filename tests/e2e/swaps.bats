#!/usr/bin/env bats
# Names in DEST that are swapped for links during a push. Nothing outside DEST may change or be read.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# The push has work of every kind in dest/sub. The folder `outside` has the same names, with the
# same sizes and times, so that a step which followed a link there would find what it expects.
make_trees() {
    remove_all hosts tree outside moved
    mkdir -p tree/sub/{new-folder,closed} hosts/n1 outside/{new-folder,closed}
    for name in same other-mode mended new new-folder/small; do random_file "tree/sub/$name" 140000; done
    ln -s same tree/sub/link
    setfattr -n user.colour -v blue tree/sub tree/sub/other-mode
    for name in same other-mode mended extra; do yes SECRET | head -c 140000 >"outside/$name"; done
    ((EUID != 0)) || chown -hR 2001:2001 tree
    find tree outside -exec touch -hd 2020-01-01 {} +
    cp -a tree hosts/n1/dest
    (cd hosts/n1/dest/sub && rm -r new new-folder link && touch extra && chmod 666 other-mode && chmod 500 closed)
    flip_byte hosts/n1/dest/sub/mended 70000
    chmod -R go= outside
    tar cf tree.tar -C tree .
}

describe_outside() {
    find outside -printf '%p %y %m %U:%G %s %T@\n' | sort
    find outside -type f -exec cksum {} + | sort
    getfattr -Rd outside
}

# Each of these replaces the name $1.
link_to_folder() {
    # Moving a folder changes its "..".
    [[ -w $1 ]] || chmod u+w "$1"
    mv "$1" "$(mktemp -up moved)" && ln -s "$PWD/outside" "$1"
}
link_to_file() { ln -sf "$PWD/outside/same" "$1"; }
hard_link() { ln -f outside/same "$1"; }
fifo() { rm "$1" && mkfifo "$1"; }

# swap_at_every_step SWAP TEST...: applies SWAP to all that `find` selects with the tests.
swap_at_every_step() {
    local way moment before path paths
    for way in '--delete tree/' '--atomic tree/' '--delete --extract tree.tar'; do
        for moment in prepare written commit check switch; do
            [[ $moment != switch || $way == --atomic* ]] || continue
            echo "$way, at $moment"
            make_trees
            mkdir moved
            before=$(describe_outside)
            # shellcheck disable=SC2086
            start_paused n1 "$moment" 1 push --no-sync --block-size 64K $way dest
            mapfile -t paths < <(find hosts/n1 -mindepth 1 -not -name '*.lock' "${@:2}" -prune -print)
            for path in "${paths[@]}"; do "$1" "$path"; done
            rm "$WORK/paused"
            PATIENCE=15 eventually is_gone "$job"
            await_job
            assert_equal "$(describe_outside)" "$before"
            assert_equal "$(find hosts moved -type f -not -samefile outside/same -exec grep -l SECRET {} +)" ''
            # What is swapped after the last check cannot be told from a change after the push.
            if ((status == 0)) && [[ $moment != check && $moment != switch ]]; then
                diff -r --no-dereference -x extra tree hosts/n1/dest
            fi
        done
    done
}

@test "a folder that is swapped for a link is not followed" {
    swap_at_every_step link_to_folder -type d -name sub
}

@test "nor is the last folder of a path" {
    swap_at_every_step link_to_folder -type d '(' -name closed -o -name new-folder ')'
}

@test "nor is a staged folder" {
    swap_at_every_step link_to_folder -type d -name '.relaycp-*'
}

@test "nor is an old file that is copied or gets new metadata" {
    swap_at_every_step link_to_file -type f -name other-mode
}

@test "nor is any other file, old or staged" {
    swap_at_every_step link_to_file -type f -not -name other-mode
}

@test "a file that is swapped for a hard link to another does not lend that its metadata" {
    swap_at_every_step hard_link -type f '(' -name other-mode -o -name '.relaycp-*' ')'
}

@test "a file that is swapped for a FIFO blocks nothing" {
    swap_at_every_step fifo -type f
}

@test "a partial copy that is swapped for a hard link or a FIFO is not written" {
    mkdir -p hosts/n1 outside
    echo SECRET >outside/same
    random_file file 140000
    before=$(describe_outside)
    for swap in hard_link fifo link_to_file; do
        start_paused n1 commit 1 push file copy
        kill -KILL "$(agent_of n1)"
        await_job
        flip_byte file 5
        start_paused n1 prepare 1 push file copy
        "$swap" hosts/n1/.relaycp-*.part
        rm "$WORK/paused"
        PATIENCE=15 eventually is_gone "$job"
        await_job
        assert_equal "$(describe_outside)" "$before"
        assert_failure 1
    done
}
