#!/usr/bin/env bats
# One bad host costs only that host. The times are in the benchmark.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=lab

load common
load lab

SIZE=$((32 * MIB))

setup_file() {
    start_lab 8 200mbit
    ((EUID != 0)) || on_head pipe -q -w 'node[1-8]' true </dev/null
}

# Starts a job, and returns after node4 has a third of it.
start_job() {
    local before
    before=$(lab received node4)
    sent_before=$(lab sent head)
    on_head "$1" --json -w 'node[1-8]' "${@:2}" <"${INPUT:-/dev/null}" >"$WORK/out" 3>&- &
    job=$!
    has_a_third() { (($(lab received node4) - before > SIZE / 3)); }
    eventually has_a_third
}

# end_job STATUS FAILED_HOST...
end_job() {
    status=0
    wait "$job" || status=$?
    output=$(<"$WORK/out")
    assert_equal "$status $(field '.hosts[] | select(.status != "ok").host' | xargs)" "$1 ${*:2}" || fail "$output"
}

wipe_nodes() { find "$(srv 'node1')"/../../node*/srv -mindepth 1 -delete; }
others_hold() { for number in 1 2 3 5 6 7 8; do [[ -e $(srv "node$number")/$1 ]] || return; done; }

@test "a crash costs only that node, and nobody starts again, in every schedule" {
    random_file file "$SIZE"
    for schedule in chain tree binomial; do
        start_job push --schedule "$schedule" file /srv/
        lab crash node4
        end_job 1 node4
        lab boot node4
        assert_on_nodes file 1 2 3 5 6 7 8
        (($(lab sent head) - sent_before < SIZE * 125 / 100))

        run -0 on_head push --json -w node4 file /srv/
        assert_on_nodes file 4
        (($(field '.hosts[0].bytes_sent') < SIZE * 8 / 10))
        wipe_nodes
    done
}

@test "three neighbours crash during a folder, a stream and an archive" {
    mkdir tree
    head -c "$SIZE" /dev/urandom | split -b 50000 -a 3 - tree/
    tar cf tree.tar tree
    for arguments in 'push tree /srv/' 'push --extract tree.tar /srv/' 'pipe tar x -C /srv' 'push - /srv/tree.tar'; do
        read -ra words <<<"$arguments"
        INPUT=tree.tar start_job "${words[@]}"
        for node in node3 node4 node5; do lab crash "$node"; done
        end_job 1 node3 node4 node5
        for node in node3 node4 node5; do lab boot "$node"; done
        assert_on_nodes "$([[ $arguments == 'push - '* ]] && echo tree.tar || echo tree)" 1 2 6 7 8
        wipe_nodes
    done
}

@test "behind a cut cable the others finish, and the host fails at --timeout" {
    random_file file "$SIZE"
    start_job push --timeout 8 file /srv/
    lab cut node4
    eventually others_hold file
    end_job 1 node4
    lab mend node4
    assert_regex "$(field '.hosts[3].error')" 'silent for 8 s'
    assert_on_nodes file 1 2 3 5 6 7 8
    # Its sshd never learns of the end, which is no fault of the job's.
    agent_is_gone() { ! lab run node4 pgrep -f ' agent$'; }
    eventually agent_is_gone
    lab crash node4
    lab boot node4
}

@test "the others finish while an agent is stopped, long before --timeout" {
    random_file file "$SIZE"
    start_job push --timeout 120 --schedule tree file /srv/
    agent=$(lab run node4 pgrep -f ' agent$')
    lab run node4 kill -STOP "$agent"
    eventually others_hold file
    lab run node4 kill -CONT "$agent"
    end_job 0
    assert_on_nodes file {1..8}
}

@test "a cable that is mended after 3 s costs nothing but time" {
    random_file file "$SIZE"
    start_job push file /srv/
    lab cut node4
    sleep 3
    lab mend node4
    end_job 0
    assert_on_nodes file {1..8}
}

@test "a slow host is named, and the others commit before it" {
    random_file file "$SIZE"
    for schedule in chain binomial; do
        start_job push --schedule "$schedule" file /srv/
        lab shape node4 20mbit
        eventually others_hold file
        [[ ! -e $(srv node4)/file ]]
        sleep 2
        lab shape node4 200mbit
        end_job 0
        assert_equal "$(field '.hosts[] | select(.slow).host')" node4
        assert_on_nodes file {1..8}
        wipe_nodes
    done
}

@test "two slow hosts at the head of the list are named, and the others commit before them" {
    random_file file $((SIZE / 2))
    for node in node1 node2; do lab shape "$node" 10mbit; done
    on_head push --json --schedule chain -w 'node[1-8]' file /srv/ >"$WORK/out" 3>&- &
    job=$!
    eventually test -e "$(srv node8)/file"
    early=$(find "$(srv node1)" "$(srv node2)" -name file)
    sleep 2
    for node in node1 node2; do lab shape "$node" 200mbit; done
    end_job 0
    assert_equal "$early" ''
    assert_equal "$(field '.hosts[] | select(.slow).host' | xargs)" 'node1 node2'
    assert_on_nodes file {1..8}
}

@test "a host whose asks all arrive damaged fails alone, with that cause, and after few plans" {
    random_file file $((SIZE / 4))
    # A window's asks fill a large packet, and the handshake does not.
    lab root node2 nft 'table ip asks { chain out { type filter hook postrouting priority 300;
        tcp sport != 22 tcp dport != 22 meta length > 1000 @th,7200,8 set @th,7200,8 ^ 0xff; }; }'
    run on_head push -v --timeout 2 --schedule chain --block-size 64K -w 'node[1-4]' file /srv/
    lab mend node2
    assert_failure 1
    assert_line --regexp '^failed  node2 +cannot get blocks from .*was damaged$'
    (($(grep -c 'plan [0-9]*: chain' <<<"$output") < 30))
    assert_on_nodes file 1 3 4
}

@test "damaged packets are counted and never written, with or without encryption" {
    random_file file "$SIZE"
    lab corrupt node4
    for option in --no-sync --no-encrypt; do
        start_job push "$option" file /srv/
        end_job 0
        assert_equal "$(field '.hosts[] | select(.damaged_blocks > 0).host')" node4
        assert_on_nodes file {1..8}
        wipe_nodes
    done
    lab mend node4
}

@test "damaged headers and asks cost a reconnection, not the job" {
    random_file file "$SIZE"
    # Byte 33 of a TCP segment with timestamps is in the length of its first frame.
    lab root node4 nft 'table ip headers { chain in { type filter hook prerouting priority -300;
        tcp sport != 22 tcp dport != 22 meta length 80-400 numgen inc mod 40 == 20 @th,264,8 set 0x7f; }; }'
    run -0 on_head push -v --schedule chain -w 'node[1-8]' file /srv/
    lab mend node4
    (($(grep -c 'node5: reaches' <<<"$output") > 1))
    assert_on_nodes file {1..8}
}

@test "a dead link between two live hosts blames neither" {
    random_file file "$SIZE"
    start_job push --schedule chain file /srv/
    lab root node4 nft 'table ip apart { chain in { type filter hook input priority 0; ip saddr 198.18.0.6 drop; }; }'
    end_job 0
    lab mend node4
    assert_equal "$(field '.hosts[] | select(.slow).host')" ''
    assert_on_nodes file {1..8}
}

@test "a host that takes connections but no blocks fails alone" {
    random_file file 1000000
    lab root node2 nft 'table ip hole { chain in { type filter hook input priority 0;
        tcp dport != 22 meta length > 1000 drop; }; }'
    run -1 on_head push --timeout 3 --schedule chain -w 'node[1-4]' file /srv/
    lab mend node2
    assert_line --regexp '^failed  node2 +cannot get blocks from '
    assert_on_nodes file 1 3 4
}

@test "a disk that fills up fails its host with the cause, and the old file stays" {
    random_file file "$SIZE"
    lab root node4 mount -t tmpfs -o size=40M,mode=1777 small /srv
    lab run node4 sh -c 'echo old >file'
    start_job push file /srv/
    lab root node4 sh -c 'fallocate -l 20M filler || cat /dev/zero >filler' || true
    end_job 1 node4
    assert_regex "$(field '.hosts[3].error')" '^/srv/file: .*No space left on device; .*--inplace'
    assert_equal "$(lab run node4 cat file) $(lab run node4 ls -A | xargs)" 'old file filler'
    lab root node4 umount -l /srv
    assert_on_nodes file 1 2 3 5 6 7 8
}

@test "however the launcher ends, no process is left, and the same command resumes" {
    random_file file "$SIZE"
    for signal in TERM:143 KILL:137; do
        start_job push file /srv/
        lab run head sh -c "kill -${signal%:*} \$(pgrep -x relaycp)"
        wait "$job" || status=$?
        assert_equal "$status" "${signal#*:}"
        eventually lab_is_idle
        before=$(lab sent head)
        on_head push -w 'node[1-8]' file /srv/
        (($(lab sent head) - before < SIZE * 8 / 10))
        assert_on_nodes file {1..8}
        assert_nothing_hidden "$(srv node8)"
        wipe_nodes
    done
}

# bats test_tags=slow
@test "runs with random faults give no hang, no wrong byte and no process left" {
    "$PROJECT/tests/tools/soak" "$BUILD/relaycp" 1 10 3>&-
}
