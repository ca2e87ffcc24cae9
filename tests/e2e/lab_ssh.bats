#!/usr/bin/env bats
# Logins, the agent's delivery, and what crosses the wire.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=lab

load common
load lab

setup_file() { start_lab 16; }

@test "every schedule copies to 1, 2, 3, 7 and 16 hosts over ssh" {
    for schedule in chain tree binomial sequential; do
        for count in 1 2 3 7 16; do
            random_file file 1000003
            on_head push -w "node[1-$count]" --schedule "$schedule" file /srv/
            # shellcheck disable=SC2046
            assert_on_nodes file $(seq "$count")
        done
    done
}

@test "sizes around a block arrive on every node" {
    for size in 0 1 65535 65537; do
        random_file "file$size" "$size"
        on_head push -w 'node[1-16]' --block-size 64K "file$size" /srv/
        assert_on_nodes "file$size" {1..16}
    done
}

# bats test_tags=slow
@test "a file above 4 GiB arrives" {
    random_file piece $((33 * MIB + 1))
    for _ in {1..125}; do cat piece; done >large
    echo the end >>large
    on_head push -w node1 large /srv/
    cmp large "$(srv node1)/large"
    (($(stat -c %s large) > 4 * 1024 * MIB))
}

@test "the agent is sent once, kept private, and replaced if it is damaged" {
    echo data >file
    on_head clean -w node1
    assert_equal "$(cached node1)" ''
    on_head push -w node1 file copy
    cmp file "$(home node1)/copy"
    agent=$(cached node1)
    assert_whole_agent "$agent"
    assert_equal "$(stat -c %a "$agent" "${agent%/*}" | xargs)" '700 700'
    before=$(lab sent head)
    on_head push -w node1 file copy
    (($(lab sent head) - before < 100000))
    flip_byte "$agent" 500000
    on_head push -w node1 file copy
    assert_whole_agent "$agent"
}

@test "on first use the hosts pass the agent on, also past one that accepts no calls" {
    echo data >file
    on_head clean -w 'node[1-16]'
    lab firewall node5
    before=$(lab sent head)
    run on_head push -w 'node[1-16]' file /srv/
    sent=$(($(lab sent head) - before))
    lab mend node5
    assert_success
    for node in $(lab hosts); do assert_whole_agent "$(cached "$node")"; done
    ((sent < 5 * $(stat -c %s "$(cached node1)")))
}

@test "an agent that is damaged between hosts is not run" {
    echo data >file
    on_head clean -w 'node[1-4]'
    for node in node{1..4}; do lab corrupt "$node"; done
    run on_head push -w 'node[1-4]' file /srv/
    for node in node{1..4}; do lab mend "$node"; done
    assert_success
    for node in node{1..4}; do assert_whole_agent "$(cached "$node")"; done
}

@test "clean spares the agent of a running job" {
    mkfifo feed
    exec 4<>feed
    on_head pipe -w node2 -- sh -c 'touch /srv/began; cat' <feed >/dev/null 3>&- 4>&- &
    eventually test -e "$(srv node2)/began"
    on_head run -w node1 -- true
    size=$(cached node1 | xargs du -cB1 | awk 'END { print $1 }')
    run -0 on_head clean --json -w 'node[1-2]'
    assert_equal "$(field '.hosts[].bytes_freed' | xargs)" "$size 0"
    [[ -z $(cached node1) && -n $(cached node2) ]]
    exec 4>&-
    wait $!
}

@test "user@host, ports, addresses, aliases, -l and -e reach ssh" {
    echo data >file
    printf 'IgnoreUnknown UseKeychain\nUseKeychain yes\nRequestTTY force\nHost alias\n HostName node4\n' >config
    on_head push -e 'ssh -F /srv/config -o "ServerAliveInterval 9"' -w lab@node1,node2:22,198.18.0.4,alias file /srv/
    assert_on_nodes file 1 2 3 4
    run -1 on_head push -l stranger -w lab@node1,node2 file /srv/
    assert_line --regexp '^ok      lab@node1 '
    assert_line --regexp '^failed  node2 +stranger@node2: Permission denied'
    run -1 on_head push -l stranger -w 'node[1-3]' file /srv/
    assert_line --regexp '^failed  node\[1-3\] +stranger@HOST: Permission denied'
}

@test "a host that cannot be reached fails with ssh's reason, and the others finish" {
    random_file file 100000
    lab cut node3
    run -1 on_head push --timeout 2 -w 'node[1-4],unknown[1-2],node5:2222' file /srv/
    lab mend node3
    assert_line --regexp '^ok      node\[1-2,4\] '
    assert_line --regexp '^failed  unknown\[1-2\] +ssh: Could not resolve hostname HOST'
    assert_line --regexp '^failed  node5:2222 +ssh: connect to host node5 port 2222: Connection refused$'
    assert_line --regexp '^failed  node3 +ssh: connect to host node3 port 22: '
    assert_on_nodes file 1 2 4
}

@test "--control forward works, and leaves no socket" {
    random_file file 100000
    on_head push --control forward -w 'node[1-3]' file /srv/
    assert_on_nodes file 1 2 3
    assert_equal "$(find "$(srv node1)/../tmp" -type s)" ''
}

@test "odd names and arguments never pass through a shell" {
    name=$'a b\'"$(touch owned)`\n\xff'
    echo data >"$name"
    on_head push -w node1 "$name" "/srv/$name/"
    cmp "$name" "$(srv node1)/$name/$name"
    run -0 on_head pipe -q -w node1 -- echo '$HOME;`id`' </dev/null
    assert_output 'node1: $HOME;`id`'
}

@test "a host that accepts only ssh calls its consumer back" {
    random_file file 1000000
    lab firewall node2
    run -0 on_head push -v --schedule chain -w 'node[1-3]' file /srv/
    lab mend node2
    assert_line 'relaycp: node3: reaches node2 by tcp (called back)'
    assert_on_nodes file 1 2 3
}

# Prints what node2 sent and received during a push.
capture() {
    lab root node2 timeout 60 tcpdump -Z root --immediate-mode -U -B 65536 -i eth0 -w /tmp/packets 2>log &
    eventually grep -q listening log
    on_head push -q -w 'node[1-3]' --schedule chain "$@"
    sleep 0.3
    lab root node2 sh -c 'kill "$(pgrep -x tcpdump)"'
    wait $!
    lab root node2 cat /tmp/packets
}

@test "neither data nor names show in a packet capture; with --no-encrypt only the data does" {
    mkdir tree
    seq -f 'secret-content-%g' 20000 >tree/secret-name
    capture tree /srv/sealed >sealed
    capture --no-encrypt tree /srv/clear >clear
    (($(stat -c %s sealed) > $(stat -c %s tree/secret-name)))
    run ! grep -a secret- sealed
    grep -qa secret-content clear
    run ! grep -a secret-name clear
}

@test "the agent's first delivery may take longer than --timeout" {
    on_head clean -w 'node[1-2]'
    lab shape head 5mbit
    run on_head pipe -q --timeout 2 -w 'node[1-2]' true </dev/null
    lab shape head none
    assert_success
}
