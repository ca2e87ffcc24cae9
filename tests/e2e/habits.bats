#!/usr/bin/env bats
# What users of rsync, scp and pdsh type from habit.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

make_tree() {
    mkdir -p data/sub
    seq 1000 >data/sub/file
    ln -s sub/file data/link
}

@test "rsync's flags are accepted, alone and bundled, and give what rsync gives" {
    make_tree
    for flags in -a -r -P -c -avzP -rc '--archive --recursive --checksum --partial --progress'; do
        read -ra words <<<"$flags"
        rm -rf hosts logs
        on 2 push "${words[@]}" data copy/
        assert_same_tree data hosts/n2/copy/data
        on 2 verify "${words[@]}" data copy/
        on 2 gather "${words[@]}" copy/data logs
        assert_same_tree data logs/n1/data
    done
}

@test "letters that mean something else in rsync are refused when they come with its flags" {
    make_tree
    echo n1 >list
    push=(push --local hosts -w n1)
    bad_usage "-aH: unlike rsync's, -H names a host file" "${push[@]}" -aH list data copy/
    bad_usage '-H names a host file' "${push[@]}" -aHAX data copy/
    bad_usage '-x leaves out hosts' "${push[@]}" -avx list data copy/
    bad_usage '-l names a user' "${push[@]}" -rlt data copy/
    bad_usage '-h only prints the help' "${push[@]}" -avh data copy/
    bad_usage 'does not go with --quick' "${push[@]}" -c --quick data copy/
    for flags in -vzh '-h --progress' -avhp '-avh --info=progress2' '-h --chmod=u+w'; do
        read -ra words <<<"$flags"
        bad_usage 'relaycp: ' "${push[@]}" "${words[@]}" data copy/
    done
    bad_usage "'list' is none of them" "${push[@]}" -a -x list data copy/
    bad_usage 'use --ignore' "${push[@]}" -av --exclude logs data copy/
    run -0 relaycp push -v data copy/ -h
    assert_line --index 0 --partial Example:
    relaycp push --local hosts -a -qH list -lcarl -wrack7 -xrack7 data copy/
    assert_same_tree data hosts/n1/copy/data
}

@test "HOSTS:PATH names the hosts, as with scp" {
    make_tree
    relaycp push --local hosts -x n3 data 'n[1-3]:srv/'
    assert_equal "$(ls hosts)" $'n1\nn2'
    assert_same_tree data hosts/n2/srv/data
    relaycp verify --local hosts data 'n1,n2:srv/'
    rm hosts/n2/srv/data/link
    relaycp allgather --local hosts 'n[1-2]:srv'
    relaycp repair --local hosts 'n[1-2]:srv'
    relaycp verify --local hosts 'n[1-2]:srv'
    relaycp gather --local hosts 'n[1-2]:srv/data/sub' 'n[1-2]:srv/data/link' back
    cmp data/sub/file back/n2/link
    relaycp push --local hosts n1:srv/data 'n4:'
    assert_same_tree data hosts/n4/data
    relaycp push --local hosts data/sub/file n5:at:10:30/y:z
    cmp data/sub/file hosts/n5/at:10:30/y:z
    relaycp clean --local hosts 'n[1-2]:srv'
}

@test "the hosts of HOSTS:PATH may have users, ports, steps and addresses" {
    touch file
    while read -r operand expected; do
        run -1 --separate-stderr relaycp push -e false --interface lo --json file "$operand"
        assert_equal "$(field '.hosts[].host' | xargs)" "$expected"
    done <<'END'
ada@n[0-4/2]:/srv ada@n0 ada@n2 ada@n4
a:2222,b:2223:/srv a:2222 b:2223
[::1]:/srv ::1
[::1]:2222:dir [::1]:2222
a:2222 a
a:b:c a
END
    bad_usage "cannot start with '-'" push --local hosts file -- -oProxyCommand=x:/srv
    bad_usage 'no rsync daemon' push --local hosts file n1::module
    bad_usage 'do not name the same hosts' gather --local hosts n1:a n2:b back
    bad_usage 'only SOURCE can be a URL' push --local hosts file rsync://n1/module
}

@test "in a batch job, HOSTS:PATH picks hosts, and a name with a colon is still a name" {
    touch file
    export LSB_HOSTS='n1 n2'
    relaycp push --local hosts file n2:mine/
    relaycp push --local hosts file 'n3:~/mine/'
    assert_equal "$(find hosts -type f | sort | xargs)" 'hosts/n2/mine/file hosts/n3/mine/file'
    for destination in model:v2/ 2026-01-01T10:30:15/; do
        relaycp push --local hosts file "$destination"
        assert_copies 2 file "$destination/file"
    done
    run -0 relaycp push -q --local hosts file n3:data
    assert_output --partial "warning: 'n3' is none of the hosts"
    run -0 relaycp push -q --local hosts file 10:30
    assert_output ''
}

@test "HOSTS:PATH is refused if options name the hosts, with the cure" {
    touch file
    for destination in n1:/srv/ n1:data N1: ada@n1:data 'n[1-2]:data' other:/srv 'other:~/data' '[::1]:/srv'; do
        bad_usage 'give only the path' push --local hosts -w 'n[1-2]' file "$destination"
    done
    bad_usage 'give only the path' verify --local hosts -w n1 file n1:/srv/
    bad_usage 'give only the path' clean --local hosts -w n1 n1:/srv/
    for destination in ./n1:/srv/ 2026-01-01T10:30/ model:v2/ a/n1:/; do
        on 1 push file "$destination"
        [[ -f hosts/n1/$destination/file ]]
    done
}

@test "an --exclude that can only be a pattern is refused, and --ignore is named" {
    for pattern in '*.log' .git checkpoints/; do
        bad_usage 'to leave out files, use --ignore' push --local hosts -w n1 --delete --exclude "$pattern" . dest
    done
}

@test "an -x that names no host earns a warning, also where there are no files" {
    run -0 on 2 run -x n02 -- true
    assert_line "relaycp: warning: -x leaves out 'n02', which is none of the hosts"
    run -0 on 2 run -x 'n[2-9]' -- true
    refute_output --partial warning
}

@test "a file's name after -w earns a warning, but a folder's does not" {
    echo n1 >list
    mkdir n2
    run -0 relaycp hosts -w list -w n2
    assert_output $'relaycp: warning: -w list names a host; to read the file of that name, use -H\nlist\nn2'
}

@test "a forgotten slash earns a warning where DEST itself looks like the source" {
    mkdir -p new hosts/n1/serving hosts/n2/serving
    touch new/{config,weights,index,notes} hosts/n1/serving/{config,weights,index} hosts/n2/serving/{config,weights}
    run -0 on 2 push -n new serving/
    refute_output --partial warning
    for option in -n --atomic; do
        run -0 on 2 push "$option" new serving
        assert_line --regexp '^relaycp: warning: n1: the copy is serving/new, but serving itself .* end the source in a slash$'
    done
    for operands in 'new serving' 'new/ serving' 'new elsewhere'; do
        # shellcheck disable=SC2086
        run -0 on 2 push $operands
        refute_output --partial warning
    done
}

@test "--atomic says that it has replaced the folder behind a link" {
    mkdir -p new hosts/n1/step-1 hosts/n2/current
    touch new/weights
    ln -s step-1 hosts/n1/current
    run -0 on 2 push --atomic new/ current/
    assert_line --regexp '^relaycp: warning: n1: current is a symbolic link, so --atomic has replaced /.*/n1/step-1, and not the link$'
    [[ -L hosts/n1/current && -f hosts/n1/step-1/weights ]]
    run -0 on 2 push new/ current
    refute_output --partial warning
}

@test "a quoted command line, as pdsh takes it, fails with the cure" {
    for subcommand in run pipe; do
        run -1 on 1 "$subcommand" -- 'uname -r | wc -l' </dev/null
        assert_output --partial 'put sh -c in front'
    done
}

@test "another tool's option or host list is refused with what to type here" {
    while IFS='|' read -r line advice; do
        read -ra words <<<"$line"
        bad_usage "$advice" "${words[@]}"
    done <<'END'
push -w n1 -rp a b|are always kept
push -w n1 -f a b|always replaced
push -w n1 --exclude-from=list a b|use --ignore-from
push -w n1 --info=progress2 a b|use --progress
push -w n1 --delete-after a b|use --delete
push -w n1 -a -H a b|-H, -l and -x each take a value
push -x a n1:b|-H, -l and -x each take a value
push -H a n1:b|-H, -l and -x each take a value
push -w n1 -t 30 a b|use --timeout
push -w n1 *.none b|expands no wildcards
push -l app=trainer a b|use --selector
push --context prod a b|-e 'kubectl --context NAME'
hosts -l app=trainer|use --selector
run -w n1 -N true|cut -d
push n1:logs here|use relaycp gather
run -w n1 -S true|the status is 1
run -w n1 --rcopy a|use relaycp gather
run -w n1 --copy /etc/passwd|need relaycp push
run -w ^list true|use -H
run -w - true|use -H
run -w n1 -x ^list true|relaycp hosts -H FILE
run -w @gpu true|nodeset -f
run -w n[1-3],-n2 true|use -x
run -H n[1-3] true|use -w
-w n1 uname|such as push or run
END
}

@test "--keep-going runs on the hosts that answer, and numbers only those" {
    wrap_host n1 false
    run -1 on 3 run --agent ./agent -- true
    assert_output --partial '--keep-going runs without it'
    run -1 --separate-stderr on 3 run --agent ./agent --keep-going --json -- sh -c 'echo $RELAYCP_RANK of $RELAYCP_SIZE'
    assert_equal "$(sort <<<"$stderr" | xargs)" 'n2: 0 of 2 n3: 1 of 2'
    assert_equal "$(statuses) $(field '.hosts[].ranks[].rank' | xargs)" 'failed ok ok 0 1'
    run -1 on 1 run --agent ./agent --keep-going -- true
    run -2 on 1 run --keep-going --per-host 2 -- true
}

@test "run warns of input that it does not pass on, and names a missing interpreter" {
    run -0 on 1 run -- cat <<<text
    assert_line --partial 'relaycp pipe passes it on'
    run -0 on 1 run -- cat </dev/null
    refute_output --partial warning
    echo '#!/no/such/python' >hosts/n1/script
    chmod +x hosts/n1/script
    run -1 on 1 run -- ./script
    assert_output --partial 'the file is there, but not the interpreter'
}

@test "--fold prints each distinct output once, in the order of the hosts" {
    program='echo first; case $RELAYCP_HOST in n2) echo odd ;; n5) ;; *) echo usual ;; esac; printf tail >&2'
    run -0 --separate-stderr on 5 run -q --fold -- sh -c "$program"
    assert_output - <<'END'
n[1,3-4]: first
n[1,3-4]: usual
n2: first
n2: odd
n5: first
END
    assert_equal "$stderr" 'n[1-5]: tail'
    run -0 --separate-stderr on 3 pipe -b --json -- wc -l < <(seq 7)
    assert_equal "$(field .ok) $stderr" 'true n[1-3]: 7'
}

@test "--fold names ranks only where those of a host differ, and prints before a failure" {
    run -1 on 3 run -q --fold --per-host 2 -- sh -c 'echo $((RELAYCP_RANK == 3)); [ $RELAYCP_RANK != 3 ]'
    assert_output - <<'END'
n[1,3],n2/2: 0
n2/3: 1
failed  n2  rank 3 exited with status 1
END
}

@test "--fold prints what it holds when the job is interrupted" {
    start_on 2 run --fold -- sh -c 'seq 200000; touch said; exec sleep 600'
    eventually test -e hosts/n1/said -a -e hosts/n2/said
    kill -INT "$job"
    await_job
    assert_failure 130
    assert_line --index 0 --regexp '^n(1|\[1-2\]): 1$'
}

# bats test_tags=large
@test "--fold loses no line of more output than it holds" {
    on 2 run -q --fold -- seq 3000000 >lines
    for host in n1 n2; do sed -nE "s/^($host|n\[1-2\]): //p" lines | cmp - <(seq 3000000); done
}
