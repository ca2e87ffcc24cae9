#!/usr/bin/env bats
# What earlier pushes and the user's own modes leave in the way.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# Leaves all of the source as partial copies, and the lock as well.
killed_push() {
    start_paused n1 commit 1 push "$@"
    kill -KILL "$(agent_of n1)"
    await_job
    has_partial hosts/n1
}

@test "a partial copy that is of no more use does not fill the disk" {
    require_root
    mkdir -p hosts/n1 v1 v2
    mount -t tmpfs -o size=6m none hosts/n1
    random_file v1/step-1 $((4 * MIB))
    random_file v2/step-2 $((4 * MIB))
    tar cf v2.tar -C v2 step-2
    for pair in 'v1/ model:v2/ model' 'v1/step-1 model/:v2/step-2 model/' '--atomic v1/ model:v2/ model' \
        'v1/ model:--atomic v2/ model' 'v1/step-1 model/:- model/step-2' 'v1/step-1 model/:--extract v2.tar model' \
        'v1/ model:--extract v2.tar model'; do
        read -ra words <<<"${pair%:*}"
        killed_push "${words[@]}"
        read -ra words <<<"${pair#*:}"
        on 1 push "${words[@]}" <v2/step-2
        cmp v2/step-2 hosts/n1/model/step-2
        assert_nothing_hidden
        rm -r hosts/n1/model
    done
}

@test "the partial copy of another file stays while there is room, and resumes" {
    random_file first "$MIB"
    mkdir folder && touch folder/second
    killed_push first dest/
    on 1 push folder/ dest
    run -0 on 1 push --json first dest/
    assert_equal "$(field '.hosts[0].bytes_sent')" 0
}

@test "leftovers do not keep --delete from removing a folder, and a running push does" {
    mkdir tree
    echo data >file
    touch tree/in-the-way
    killed_push file dest/extra/deep/
    killed_push file dest/in-the-way/
    on 1 push --delete tree/ dest
    assert_equal "$(ls -A hosts/n1/dest)" in-the-way
    start_paused n1 commit 1 push file dest/extra/
    on 1 push --delete tree/ dest
    resume_job
    assert_success
    cmp file hosts/n1/dest/extra/file
}

@test "the user's own unreadable files and folders block neither a push nor --delete" {
    mkdir -p tree/sub
    touch tree/{empty,was-folder}
    echo data | tee tree/file >tree/sub/file
    for options in '--delete' '--delete --atomic' '--delete --atomic --quick' '--delete --quick'; do
        for closed in 0 200; do
            rm -rf hosts && mkdir -p hosts/n1
            cp -a tree hosts/n1/dest
            rm hosts/n1/dest/was-folder
            mkdir -p hosts/n1/dest/{extra/deep,was-folder/deep,kept/deep}
            touch hosts/n1/dest/{extra,was-folder,kept}/deep/file
            ln hosts/n1/dest/{empty,file} hosts/n1/
            become_user
            find hosts/n1/dest -depth -exec chmod "$closed" {} +
            read -ra words <<<"$options"
            run on 1 push "${words[@]}" --ignore /kept tree/ dest
            assert_success
            refute_output --partial warning
            assert_equal "$(stat -c %a hosts/n1/dest/kept)" "$closed"
            chmod -R u+rwx hosts/n1/dest/kept
            rm hosts/n1/dest/kept/deep/file
            assert_equal "$(rsync -aHnci --delete --exclude /kept tree/ hosts/n1/dest/)" ''
            assert_nothing_hidden
        done
    done
}

@test "a tree that is deeper than the limit on open files is replaced, deleted and cleaned" {
    mkdir -p "tree/$(printf 'a/%.0s' {1..300})" empty
    ulimit -n 200
    for _ in 1 2; do run -0 on 1 push -q --no-sync --atomic tree .; done
    assert_output ''
    on 1 clean .
    on 1 push --atomic empty/ tree
    on 1 push --delete empty/ tree
    assert_equal "$(find hosts/n1 -mindepth 1)" hosts/n1/tree
}
