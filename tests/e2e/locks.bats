#!/usr/bin/env bats
# Several pushes at once, and hosts that share DEST or a part of it.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

make_trees() {
    mkdir a b
    for name in a/one b/two a/both b/both; do random_file "$name" 100000; done
}

@test "pushes of different names into one folder work side by side" {
    make_trees
    tar cf two.tar -C b two
    mkdir other && cp b/two other/
    for first in 'a/one dest/' 'a/one a/both dest' 'a dest' 'a/ dest'; do
        rm -rf hosts
        read -ra words <<<"$first"
        start_paused n1 commit 1 push "${words[@]}"
        for second in 'b/two dest/' 'b dest' 'b b/two dest' 'other/ dest' '--extract two.tar dest'; do
            read -ra words <<<"$second"
            on 1 push -q "${words[@]}"
        done
        resume_job
        assert_success
        cmp b/two hosts/n1/dest/two
        cmp a/one "$(find hosts/n1/dest -name one)"
        assert_nothing_hidden
    done
}

@test "twenty at once all arrive" {
    mkdir folder{1..10}
    for index in {1..10}; do echo "$index" | tee "file$index" >"folder$index/file"; done
    printf '%s\n' file* folder* | xargs -P 20 -I{} relaycp push -q --local hosts -w n1 {} dest/
    for name in file* folder*; do diff -r "$name" "hosts/n1/dest/$name"; done
    assert_nothing_hidden
}

@test "pushes that write one name, or of which one may remove any, exclude each other" {
    make_trees
    tar cf both.tar -C b both
    for pair in 'a/ dest:b/ dest' 'a/ dest:b/both dest/' 'a/both dest/:b/ dest' 'a/ dest:--extract both.tar dest' \
        'a/one dest/:--delete b/ dest' '--delete a/ dest:b/two dest/' 'a dest:--atomic b/ dest' 'a dest:--atomic b/ dest/a'; do
        rm -rf hosts
        read -ra words <<<"${pair%:*}"
        start_paused n1 commit 1 push "${words[@]}"
        read -ra words <<<"${pair#*:}"
        run -1 on 1 push "${words[@]}"
        assert_output --regexp "another push is writing there: .*process $job$"
        resume_job
        assert_success
        assert_nothing_hidden
    done
}

@test "--wait waits for the lock, in the folder that is then DEST, while other hosts go on" {
    make_trees
    mkdir -p hosts/n1/dest
    start_paused n1 commit 1 push --atomic a/ dest
    run -1 on 1 push --wait 1 b/ dest
    assert_output --partial 'another push is writing there'
    on 2 push --wait 100 --schedule chain b/ dest >second 2>&1 3>&- &
    second=$!
    eventually diff -r b hosts/n2/dest >/dev/null 2>&1
    resume_job
    assert_success
    wait "$second"
    cmp a/one hosts/n1/dest/one
    cmp b/both hosts/n1/dest/both
    assert_nothing_hidden
}

@test "racing pushes that wait all succeed, and DEST holds one of them whole" {
    make_trees
    for round in {1..4}; do
        printf '%s\n' '--atomic a/' '--atomic b/' '-q a/' '-q b/' '--atomic a/' |
            xargs -P 5 -L 1 sh -c 'relaycp push -q --local hosts -w n1 --no-sync --delete --wait 100 "$0" "$1" dest'
        diff -r a hosts/n1/dest >/dev/null || diff -r b hosts/n1/dest
        assert_nothing_hidden
        ((round % 2)) || rm -r hosts
    done
}

@test "a partial copy resumes although it was made beside another push" {
    make_trees
    start_paused n1 commit 1 push a dest
    wrap_host n1 'strace -f -o /dev/null -e inject=fsync:signal=KILL'
    run -1 on 1 push --agent ./agent b dest
    resume_job
    run -0 on 1 push --json b dest
    assert_equal "$(field '.hosts[0].bytes_sent')" 0
    diff -r b hosts/n1/dest/b
    assert_nothing_hidden
}

# A push in which n1 writes, and n2 comes while it does and finds that they share DEST.
on_both_shared() {
    rm -f "$WORK/paused" out
    cp --remove-destination "$BUILD/tests/faulty-relaycp" "$WORK/bin/relaycp"
    cat >agent <<END
#!/bin/sh
case \$HOME in
*/n1) exec env PAUSE_AT=finish PAUSE_FILE=$WORK/paused relaycp "\$@" ;;
*) until [ -e $WORK/paused ]; do sleep 0.01; done ;;
esac
exec relaycp "\$@"
END
    chmod +x agent
    start_on 2 push -v --agent ./agent "$@"
    eventually grep -qs 'n2: shares DEST with n1' out
    resume_job
}

# Two mounts of one folder, whose locks do not reach each other, as on NFS with nolock.
mount_twice() {
    require_root
    mkdir -p export hosts/n{1,2}
    for host in n1 n2; do bindfs -o attr_timeout=0,entry_timeout=0 export "hosts/$host"; done
}

@test "where locks do not span hosts, a second job is still kept out, and one job writes once" {
    mount_twice
    make_trees
    start_paused n1 commit 1 push a/both file
    run -1 relaycp push --local hosts -w n2 b/both file
    assert_output --regexp "another push is writing there: .*process $job$"
    resume_job
    assert_success
    cmp a/both export/file
    on_both_shared b/ dest
    assert_line --regexp '^note +n2 +DEST is shared with n1'
    cmp b/both export/dest/both
    assert_nothing_hidden export
}

# bats test_tags=large
@test "there, a job that has fallen silent loses its lock, and cannot harm the one that takes it" {
    mount_twice
    random_file first $((4 * MIB))
    random_file second $((4 * MIB))
    start_fed 1 push --timeout 100 --block-size 64K - file
    head -c $((2 * MIB + 1)) first >&4
    eventually has_partial export $((2 * MIB - 1))c
    silent=$(agent_of n1)
    kill -STOP "$silent"
    relaycp push --local hosts -w n2 second file
    kill -CONT "$silent"
    tail -c +$((2 * MIB + 2)) first >&4 || true
    exec 4>&-
    await_job
    assert_failure 1
    cmp second export/file
}

@test "hosts that share DEST, but not a mount inside it, do not both say ok" {
    require_root
    mkdir -p tree/scratch export/{scratch,unrelated} hosts/n{1,2}
    echo new >tree/scratch/file
    tar cf tree.tar -C tree scratch
    for host in n1 n2; do mount --bind --make-private export "hosts/$host"; done
    mount -t tmpfs none hosts/n2/unrelated
    mkdir other && touch other/file
    tar cf other.tar -C other file
    for arguments in 'other/ .' '--extract other.tar .'; do
        read -ra words <<<"$arguments"
        on_both_shared "${words[@]}"
        assert_success
    done
    for mounted in n1 n2; do
        for arguments in 'tree/ .' '--extract tree.tar .'; do
            mount -t tmpfs none "hosts/$mounted/scratch"
            # A stale file of the same size and time.
            for host in n1 n2; do echo old >"hosts/$host/scratch/file" && touch -r tree/scratch/file "hosts/$host/scratch/file"; done
            read -ra words <<<"$arguments"
            on_both_shared "${words[@]}"
            assert_failure 1
            assert_line --regexp '^failed +n2 +shares only part of DEST with another host: scratch: '
            cmp tree/scratch/file hosts/n1/scratch/file
            umount "hosts/$mounted/scratch"
        done
    done
}

@test "hosts that have a DEST of their own, and one mount inside it, write that in turn" {
    require_root
    mkdir -p tree/common export hosts/n{1..4}/dest/common
    for name in own common/{a,b}; do random_file "tree/$name" "$MIB"; done
    head -c 500000 tree/common/a >export/a
    for host in n{1..4}; do mount --bind export "hosts/$host/dest/common"; done
    run -0 on 4 push --json --delete tree/ dest
    for host in n{1..4}; do assert_same_tree tree "hosts/$host/dest"; done
    assert_equal "$(field '[.hosts[].bytes_sent | select(. > 1048576)] | length')" 1
}

@test "one folder that is mounted twice, or mounts in another order, make no host wait for ever" {
    require_root
    mkdir -p tree/{a,b} x y hosts/n{1..3}/dest/{a,b}
    touch tree/a/one tree/b/two
    for pair in x:n1/dest/a y:n1/dest/b y:n2/dest/a x:n2/dest/b x:n3/dest/a x:n3/dest/b; do
        mount --bind "${pair%:*}" "hosts/${pair#*:}"
    done
    on 3 push tree/ dest
    assert_equal "$(find x y -type f | sort | xargs)" 'x/one x/two y/one y/two'
}

@test "a lone file finds a push of its name that works beside another" {
    make_trees
    mkdir other && touch other/file
    start_paused n1 commit 1 push other/ dest
    first=$job
    PAUSE_AT=commit PAUSE_FILE=$WORK/second start_on 1 push a/ dest
    eventually test -e "$WORK/second"
    run -1 on 1 push b/both dest/
    assert_output --partial "process $job"
    rm "$WORK/second" "$WORK/paused"
    wait "$first"
    wait "$job"
}
