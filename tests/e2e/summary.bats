#!/usr/bin/env bats
# What the summary and the log say has happened.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# many_files FOLDER COUNT CONTENT
many_files() {
    mkdir -p "$1"
    for name in $(seq -f 'f%03g' "$2"); do echo "$3" >"$1/$name"; done
}

list_names() { (cd "$1" && find . -mindepth 1 | cut -c 3- | sort); }

@test "--delete counts and lists exactly the names that have gone, however it removes them" {
    mkdir -p tree/sub
    touch tree/{sub/file,was-folder}
    tar -czf tree.tgz -C tree .
    for how in tree/ '--atomic tree/' '--extract tree.tgz' '--atomic --extract tree.tgz'; do
        read -ra words <<<"$how"
        rm -rf hosts
        mkdir -p hosts/n1/dest/{sub,extra/deep,was-folder/deep,half} hosts/n2/dest hosts/n3
        touch hosts/n1/dest/{sub/old,extra/deep/file,was-folder/deep/file,half/{gone,file.kept}} hosts/n{1,2}/dest/top
        list_names hosts/n1/dest >before
        run -0 on 3 push --json --delete --ignore '*.kept' "${words[@]}" dest
        list_names hosts/n1/dest | comm -23 before - >gone
        field '.removed[] | select(.hosts | index("n1")).paths[]' | sort | diff - gone
        assert_equal "$(field '.hosts[].paths_removed' | xargs)" '8 1 0'
        assert_equal "$(field '.removed[] | select(.paths == ["top"]).hosts[]' | xargs)" 'n1 n2'
        assert_equal "$(field '.findings | length')" 0
    done
}

@test "the summary counts what --delete removed, -v lists it, and -q says nothing" {
    mkdir empty
    litter() { many_files hosts/n1/dest 30 old && many_files hosts/n2/dest 2 old; }
    litter
    run -0 on 3 push --delete empty/ dest
    assert_line --regexp '^removed n\[1-2\] +2 to 30 paths each that the source lacks$'
    refute_output --partial f001
    litter
    run -0 --separate-stderr on 3 push -v --delete empty/ dest
    assert_line --regexp '^removed n\[1-2\] +f002$'
    assert_line --regexp '^removed n1 +f030$'
    litter
    run -0 on 3 push -q --delete empty/ dest
    assert_output ''
    run -0 on 3 push --delete empty/ dest
    refute_output --partial removed
}

@test "clean says how much it freed, and does not count a file that has another name" {
    mkdir tree
    random_file tree/big $((3 * MIB))
    random_file tree/same "$MIB"
    mkdir -p hosts/n1/dest
    cp -p tree/same hosts/n1/dest/
    leave_partial_copy() {
        start_paused n1 commit 1 push --atomic tree/ dest
        kill -KILL "$(agent_of n1)"
        await_job
    }
    leave_partial_copy
    held=$(find hosts -type f -links 1 -path '*.part*' -printf '%b\n' | awk '{ print $1 * 512 }')
    ((held >= 3 * MIB))
    run -0 --separate-stderr on 2 clean --json dest
    assert_equal "$(field '.hosts[].bytes_freed' | xargs)" "$held 0"
    leave_partial_copy
    run -0 on 2 clean dest
    assert_line 'relaycp: warning: n2: dest does not exist'
    assert_line --regexp '^ok +n\[1-2\]  cleaned in .*; freed 3.0 MiB of partial copies and 0 B of cached agents in all$'
    assert_nothing_hidden
}

@test "a long list of differences is cut with a count, and the hosts are still named" {
    assert_rest_counted() {
        assert_line --regexp "^more +n2 +25 more $1 paths, which -v"
        assert_line --regexp "^more +n4 +1 more $1 path, which -v"
    }
    many_files data 50 right
    on 5 push data .
    many_files hosts/n2/data 45 wrong
    rm hosts/n4/data/f050
    run -3 on 5 verify data .
    assert_equal "$(grep -c 'data/f' <<<"$output")" 20
    assert_rest_counted differing
    run -3 on 5 verify data
    assert_equal "$(grep -c '^most' <<<"$output")" 20
    assert_rest_counted differing
    run -3 --separate-stderr on 5 verify -v data .
    assert_equal "$(grep -c 'data/f' <<<"$output")" 46
    run -3 on 5 verify --json data .
    assert_equal "$(field '.findings | length')" 46
    run -0 on 5 push --dry-run data .
    assert_equal "$(grep -c '^send' <<<"$output")" 46
    run -0 on 5 repair data
    assert_line --regexp '^ok +n\[1,3,5\] +nothing had to be sent'
    assert_line --regexp '^mended  n2 +f020: changed'
    assert_rest_counted mended
    assert_same_tree data hosts/n2/data
}

@test "a conflict, a checksum file for another folder and an interruption each say what to do" {
    many_files hosts/n1/data 2 one
    many_files hosts/n2/data 2 other
    run -3 on 2 repair data
    assert_line --regexp '^note +n\[1-2\] .*needs more than half of all hosts to agree, or --sums'
    run -3 on 2 allgather data
    assert_line --regexp '^note +n\[1-2\] .*remove the versions that you do not want'
    run -3 on 2 gather --merge data back
    assert_line --regexp '^note +n\[1-2\] .*without --merge'
    (cd hosts/n1 && sha256sum data/*) >sums
    run -3 on 2 verify --sums sums data
    assert_line --regexp '^note +n\[1-2\] .*the folder that their names start from'
    run -3 on 2 verify --sums sums .
    refute_line --regexp ^note
    random_file file $((4 * MIB))
    start_on 1 push --bwlimit 200K file copy
    await_blocks n1
    kill -INT "$job"
    await_job
    assert_line --regexp '^note +n1 +run the same command to resume'
}

@test "a verify that could only compare one copy with itself is refused" {
    many_files data 2 right
    run -2 on 3 verify "$PWD/data"
    assert_output --partial 'there is nothing to compare; to check copies of it, give SOURCE and DEST'
}

@test "a push that repairs names the host that needed it" {
    random_file file "$MIB"
    on 4 push --block-size 64K file copy
    flip_byte hosts/n3/copy 5
    run -0 on 4 push --block-size 64K file copy
    assert_line --regexp '^ok +n\[1-2,4\] .* of which 0 B had to be sent'
    assert_line --regexp '^ok +n3 .* of which 64.0 KiB had to be sent'
}

@test "a host that was mended from its own other files does not look like one that was right" {
    mkdir data
    random_file data/file "$MIB"
    on 3 push data/ copy
    mv hosts/n2/copy/{file,moved}
    run -0 on 3 push data/ copy
    assert_line --regexp '^ok +n\[1,3\] .* of which 0 B had to be sent \('
    assert_line --regexp '^ok +n2 .* of which 0 B had to be sent, but the copy has changed'
    cmp data/file hosts/n2/copy/file
}

@test "a note says where --delta-from saved nothing, and what a failed host may have kept from the others" {
    mkdir old
    random_file old/file "$MIB"
    cp -r old new
    flip_byte new/file 5
    on 1 push old/ copy
    run -0 on 2 push --delta-from old new/ copy
    assert_line --regexp '^note +n2 +--delta-from saved nothing; .* name it with --copy-dest$'
    wrap_host n3 false
    run -1 on 3 allgather --agent ./agent copy
    assert_line --regexp '^note +n3 +any files that are only there may be missing elsewhere$'
    run -1 on 3 gather --merge --agent ./agent copy back
    assert_line --regexp '^note +n3 +any files'
    run -1 on 3 gather --agent ./agent copy apart
    refute_line --regexp ^note
}

# bats test_tags=large
@test "--progress writes lines to a log, as JSON with --json, and the report stays alone" {
    feed() { head -c $((8 * MIB)) /dev/urandom && eventually test -s text -a -s json; }
    feed | on 2 push -q --progress - plain 2>text >quiet &
    feed | on 2 push --json --progress - other 2>json >report
    wait $!
    [[ ! -s quiet ]]
    assert_regex "$(head -n 1 text)" '^relaycp: after [0-9]+ s: [0-9.]+ MiB  .*B/s  slowest n[12]$'
    jq -se '.[0] | .seconds >= 10 and .bytes_done > 0 and .bytes == null and .hosts_working == 2' json
    jq -se 'length == 1 and .[0].ok' report
}

# bats test_tags=large,slow
@test "lines of --progress stay whole beside a command's output, and a gather has no slowest host" {
    mkdir -p hosts/n{1,2}
    random_file hosts/n1/part $((3 * MIB))
    touch hosts/n2/part
    on 2 gather --json --progress --bwlimit 200K part back 2>gathering >/dev/null &
    slowly() { while IFS= read -r line; do echo "$line" && sleep 0.05; done; }
    on 1 pipe --json --progress -- sh -c 'yes "$(printf %020000d 0)" | head -n 300' </dev/null 2>&1 >/dev/null | slowly >log
    wait $!
    assert_equal "$(grep -cx 'n1: 0*' log)" 300
    grep -vx 'n1: 0*' log | jq -e .seconds
    jq -se '.[0] | .slowest == null and .hosts_working + .hosts_done == 2' gathering
}
