#!/usr/bin/env bats
# --atomic, and what a reader sees whenever a job is killed
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

make_versions() {
    for version in old new; do
        mkdir -p "$version"/{sub,"$version-only"}
        random_file "$version/large" $((2 * MIB))
        for name in a b sub/c "$version-only/d"; do echo "$version $name" >"$version/$name"; done
        echo same >"$version/same"
        touch -d 2020-01-01 "$version/same"
    done
}

@test "the result is that of a plain push, and only unchanged files are linked" {
    make_versions
    for destination in plain atomic; do
        on 1 push old/ "$destination"
        setfattr -n user.mine -v 1 "hosts/n1/$destination/old-only"
    done
    cp -p old/a new/a
    chmod 600 new/a
    cp -al hosts/n1/atomic before
    on 1 push new/ plain
    on 1 push --atomic new/ atomic
    assert_same_tree hosts/n1/plain hosts/n1/atomic
    [[ before/same -ef hosts/n1/atomic/same ]]
    assert_equal "$(stat -c %a before/a) $(<before/b)" '644 old b'
    assert_nothing_hidden
}

@test "each top-level name is switched by one exchange" {
    make_versions
    on 1 push old/sub old/old-only old/a dest
    mv new/new-only new/old-only
    ASAN_OPTIONS+=:detect_leaks=0 strace -f -o trace -e trace=/^rename relaycp push --local hosts -w n1 --atomic new/{sub,old-only,a} dest
    assert_equal "$(grep -oP '"[a-z-]+"(, RENAME_EXCHANGE)?(?=\))' trace | xargs)" 'sub, RENAME_EXCHANGE old-only, RENAME_EXCHANGE a'
}

@test "without an exchange it takes two renames, and says so" {
    make_versions
    on 1 push old/ dest
    ASAN_OPTIONS+=:detect_leaks=0 run -0 strace -f -o /dev/null -e inject=renameat2:error=EINVAL \
        relaycp push --local hosts -w n1 --atomic --delete new/ dest
    assert_line --regexp 'warning: n1: .*briefly absent'
    assert_same_tree new hosts/n1/dest
    assert_nothing_hidden
}

@test "if one host fails, none switches" {
    make_versions
    on 3 push old/ dest
    rm -r hosts/n2/dest hosts/n3/dest
    touch hosts/n2/dest
    run -1 on 3 push --json --atomic new/ dest
    assert_equal "$(field '.hosts[].switched' | xargs)" 'false false false'
    assert_equal "$(field '.hosts[0].error')" 'not switched, because n2 failed'
    diff -r old hosts/n1/dest
    [[ ! -e hosts/n3/dest ]]
}

@test "a host that is lost during the switch is reported as unknown, and the others as switched" {
    make_versions
    on 2 push old/ dest
    cat >agent <<END
#!/bin/sh
case \$HOME in *n2) exec strace -f -o /dev/null -e inject=renameat2:signal=KILL relaycp "\$@" ;; esac
exec relaycp "\$@"
END
    chmod +x agent
    run -1 on 2 push --json --agent ./agent --atomic new/ dest
    assert_equal "$(field '.hosts[].switched' | xargs)" 'true null'
}

@test "a mount point is refused before anything is sent" {
    require_root
    make_versions
    mkdir -p hosts/n1/dest hosts/n2/dest/sub
    mount -t tmpfs none hosts/n1/dest
    mount -t tmpfs none hosts/n2/dest/sub
    for host in n1 n2; do
        run -1 relaycp push --local hosts -w "$host" --json --atomic new/ dest
        assert_regex "$(field '.hosts[0].error')" 'is a mount point'
        assert_equal "$(field '.hosts[0].bytes_sent')" 0
    done
    assert_nothing_hidden
}

# A read through one open folder. It is void if the folder was replaced and emptied meanwhile.
read_forever() {
    local seen
    while [[ ! -e stop ]]; do
        if seen=$(cd hosts/n2/dest && cksum large a b sub/c) 2>/dev/null; then
            echo "$seen" | paste -s
        elif [[ $1 != --atomic || ! -d hosts/n2/dest ]]; then
            echo "a name was absent"
        fi
    done
}

# bats test_tags=large
@test "killed at any moment, a final name holds the old content or the new, and the next run succeeds" {
    make_versions
    versions=(old new)
    for version in old new; do (cd "$version" && cksum large a b sub/c); done >whole
    for option in --delete --atomic; do
        on 3 push old/ dest
        rm -f stop
        read_forever "$option" >seen 3>&- &
        reader=$!
        start=${EPOCHREALTIME/[.,]/}
        on 3 push "$option" new/ dest
        span=$((${EPOCHREALTIME/[.,]/} - start))
        RANDOM=1
        for round in {0..29}; do
            version=${versions[round % 2]}
            start_on 3 push "$option" "$version/" dest
            sleep "$((span * RANDOM / 32768))e-6"
            victim=$job
            ((RANDOM % 2)) || victim=$(agent_of n2) || victim=$job
            kill -KILL "$victim" 2>/dev/null || true
            await_job
            eventually no_process_left
            on 3 push -q "$option" "$version/" dest
            diff -r -x '*-only' "$version" hosts/n2/dest
            assert_nothing_hidden
        done
        touch stop
        wait "$reader"
        assert_equal "$(tr '\t' '\n' <seen | sort -u)" "$(sort whole)"
        [[ $option != --atomic ]] || assert_equal "$(sort -u seen)" "$(paste - - - - <whole | sort)"
    done
}

@test "nothing is pushed into a folder that is about to be replaced" {
    make_versions
    start_fed 1 push --extract --atomic - dest
    locked() { grep -rqs process hosts/n1; }
    eventually locked
    for destination in dest dest/sub/deeper; do
        run -1 on 1 push old/ "$destination"
        assert_output --partial 'dest: another push is writing there'
    done
    tar c -C new . >&4
    exec 4>&-
    await_job
    diff -r new hosts/n1/dest
}

@test "a plain push removes what a failed --atomic one left beside DEST" {
    make_versions
    on 2 push old/ dest
    cat >agent <<END
#!/bin/sh
exec strace -f -o /dev/null -e inject=renameat2:signal=KILL relaycp "\$@"
END
    chmod +x agent
    run -1 on 2 push --agent ./agent --atomic new/ dest
    has_partial hosts/n1
    on 2 push new/ dest
    assert_nothing_hidden
}
