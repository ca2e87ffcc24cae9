#!/usr/bin/env bats
# Other programs that work in DEST during a push.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# The host has tree/kept as it is, and tree/mended with one block that differs.
make_old_copy() {
    rm -rf hosts tree
    mkdir -p tree/new-folder hosts/n1
    for name in kept mended new-folder/small; do random_file "tree/$name" 200000; done
    ln -s kept tree/link
    cp -a tree hosts/n1/
    rm -r hosts/n1/tree/new-folder
    flip_byte hosts/n1/tree/mended 150000
}

@test "a file that the result is made from, and that changes with its size and time kept, fails the host" {
    for option in --delete --atomic; do
        for change in 'flip_byte tree/kept 5' 'cp -p tree/mended tree/x && mv tree/x tree/kept' \
            'flip_byte "$(find . -name small)" 5' 'rm "$(find . -name small)"'; do
            make_old_copy
            start_paused n1 commit 1 push "$option" --block-size 64K tree .
            (cd hosts/n1 && eval "$change")
            resume_job
            # --atomic has its own link to a file that is replaced, and still gets the right bytes.
            if [[ $option == --atomic && $change == cp* ]]; then
                assert_success
                diff -r tree hosts/n1/tree
                continue
            fi
            assert_failure 1
            assert_line --regexp '^failed +n1 +tree/(kept|new-folder/small): something else (changed|removed) it during'
            assert_nothing_hidden
        done
    done
}

@test "an attribute that an unchanged file gets after it was compared is removed" {
    for option in --delete --atomic; do
        make_old_copy
        start_paused n1 written 1 push "$option" --block-size 64K tree .
        setfattr -n user.late -v 1 hosts/n1/tree/kept
        resume_job
        assert_success
        assert_equal "$(getfattr -d hosts/n1/tree/kept)" ''
    done
}

# The first MiB of `file` is on n1 as $1, and has been compared when this returns.
start_stream_over() {
    random_file file $((4 * MIB))
    head -c "$MIB" file >"$1"
    start_fed 1 push --block-size 64K - copy
    head -c $((2 * MIB + 1)) file >&4
    eventually has_partial hosts/n1 $((2 * MIB - 1))c
}

end_stream() {
    tail -c +$((2 * MIB + 2)) file >&4
    exec 4>&-
    await_job
}

@test "so does an old file or a partial copy that changes after its blocks were compared" {
    mkdir -p hosts/n1
    start_stream_over hosts/n1/copy
    partial=$(echo hosts/n1/.relaycp-*.part)
    flip_byte hosts/n1/copy 5
    end_stream
    assert_failure 1
    assert_output --partial 'copy: something else changed it during the push'

    rm hosts/n1/copy
    for change in 'flip_byte $partial 5' 'cp $partial other && flip_byte other $((MIB + 5)) && mv other $partial'; do
        start_stream_over "$partial"
        eval "$change"
        end_stream
        assert_failure 1
        assert_output --partial 'copy: something else changed it during the push'
        [[ ! -e hosts/n1/copy ]]
    done
}

@test "a snapshot of DEST by hard links does not fail the push" {
    for option in --delete --atomic; do
        make_old_copy
        start_paused n1 commit 1 push "$option" --block-size 64K tree .
        cp -al hosts/n1 snapshot
        resume_job
        assert_success
        assert_same_tree tree hosts/n1/tree
        rm -r snapshot
    done
    start_paused n1 commit 1 push tree .
    cp -al hosts/n1 snapshot
    kill -KILL "$(agent_of n1)"
    await_job
    on 1 push tree .
    assert_nothing_hidden
}

@test "--atomic keeps what is made, replaced and removed in DEST while the switch waits" {
    for injection in '' inject=renameat2:error=EINVAL; do
        remove_all hosts tree expected
        mkdir -p tree/sub hosts/n1/dest/{sub,logs/old}
        echo new >tree/sub/file
        chmod 555 tree/sub
        for name in sub/file replaced removed logs/{replaced,removed,old/kept}; do echo old >"hosts/n1/dest/$name"; done
        TRACE=$injection start_paused n1 commit 1 push --atomic tree/ dest
        (
            cd hosts/n1/dest
            mkdir -p made/deep
            for name in notes sub/notes made/deep/notes logs/notes; do echo precious >"$name"; done
            for name in replaced logs/replaced; do echo precious >x && touch -d 2001-01-01 x && mv x "$name"; done
            rm removed logs/removed
        )
        cp -a hosts/n1/dest expected && rm expected/.relaycp-*.lock
        rsync -aI --modify-window=-1 tree/ expected
        resume_job
        assert_success
        assert_same_tree expected hosts/n1/dest
        assert_nothing_hidden
    done
}

@test "--atomic keeps what a program writes into the old folder after the switch, and its folder" {
    mkdir -p tree hosts/n1/dest/logs
    echo new >tree/file
    logs=$(stat -c %i hosts/n1/dest/logs)
    start_paused n1 switch 1 push --atomic --delete --ignore logs --ignore '*.keep' tree/ dest
    old=$(echo hosts/n1/.relaycp-*.part)
    mkdir "$old/extra"
    touch "$old"/{late.keep,extra/late.keep,extra/junk,logs/late}
    resume_job
    assert_success
    assert_equal "$(cd hosts/n1/dest && find . -type f | sort | xargs)" './extra/late.keep ./file ./late.keep ./logs/late'
    assert_equal "$(stat -c %i hosts/n1/dest/logs)" "$logs"
    assert_nothing_hidden
}

@test "a file that is replaced at the very moment of the switch wins, however old its time" {
    mkdir -p tree hosts/n1/dest/logs
    touch tree/file
    for name in {,logs/}{before,after}; do echo stale >"hosts/n1/dest/$name"; done
    start_paused n1 switch 1 push --atomic tree/ dest
    for path in hosts/n1/dest/{,logs/}after "$(echo hosts/n1/.relaycp-*.part)"/{,logs/}before; do
        echo fresh >new && touch -d 2001-01-01 new && mv new "$path"
    done
    resume_job
    assert_success
    assert_equal "$(cat hosts/n1/dest/{,logs/}{before,after} | xargs)" 'fresh fresh fresh fresh'
}

@test "an empty folder that was to make way for a file keeps what it gets meanwhile" {
    mkdir -p tree hosts/n1/dest/name
    touch tree/name
    start_paused n1 commit 1 push tree/ dest
    echo precious >hosts/n1/dest/name/notes
    resume_job
    assert_failure 1
    assert_output --partial 'dest/name: is a folder that is not empty'

    rm hosts/n1/dest/name/notes
    start_paused n1 switch 1 push tree/ dest
    echo precious >"$(echo hosts/n1/dest/.relaycp-*.part)/notes"
    resume_job
    assert_failure 1
    assert_output --regexp 'cannot (keep|create) .*; dest/.relaycp-.*kept.*: has what is left of the old folder'
    on 1 push tree/ dest
    on 1 clean dest
    assert_equal "$(cat hosts/n1/dest/.relaycp-*kept*/notes)" precious
}

@test "a DEST that is moved or swapped during the push fails the host" {
    mkdir tree
    touch tree/file
    for change in 'mv v1 gone && mkdir v1' 'ln -sfn v2 dest'; do
        rm -rf hosts
        mkdir -p hosts/n1/{v1,v2}
        ln -s v1 hosts/n1/dest
        start_paused n1 commit 1 push tree/ dest
        (cd hosts/n1 && eval "$change")
        resume_job
        assert_failure 1
        assert_output --partial 'dest: was moved or replaced during the push'
        assert_equal "$(find hosts/n1 -type f)" ''
    done
}

@test "a switch that fails after the exchange is reported as done" {
    mkdir -p tree hosts/n1/dest
    touch tree/new hosts/n1/dest/mine
    wrap_host n1 'strace -f -o /dev/null -e inject=?rename,renameat:error=EIO'
    run -1 on 1 push --json --agent ./agent --atomic tree/ dest
    assert_equal "$(field '.hosts[0].switched') $(cd hosts/n1/dest && echo *)" 'true mine new'
}

@test "a switch that is killed between its two renames loses none of the user's files" {
    mkdir -p tree
    touch tree/new
    for arguments in 'tree/ tree' 'tree .'; do
        for option in --atomic --no-sync; do
            rm -rf hosts
            mkdir -p hosts/n1/tree
            touch hosts/n1/tree/mine
            read -ra words <<<"$arguments"
            wrap_host n1 'strace -f -o /dev/null -e inject=renameat2:error=EINVAL -e inject=?rename,renameat:error=EIO:signal=KILL:when=2'
            run -1 on 1 push --agent ./agent --atomic "${words[@]}"
            [[ ! -e hosts/n1/tree ]]
            on 1 push "$WORK/reports" .
            run -0 on 1 clean .
            assert_output --partial 'a switch that was cut off'
            on 1 push "$option" "${words[@]}"
            assert_equal "$(cd hosts/n1/tree && echo *)" 'mine new'
            assert_nothing_hidden
        done
    done
}
