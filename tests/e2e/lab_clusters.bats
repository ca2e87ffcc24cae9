#!/usr/bin/env bats
# Clusters as they are: firewalls, interfaces, logins and file systems. Each test has its own lab.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=lab

load common
load lab
export LAB_FOR_EACH_TEST=yes

# cluster NODES [BYTES]: a lab with a file to push.
cluster() {
    start_lab "$1"
    cd "$(srv head)" || return
    random_file file "${2:-300000}"
}

push() { on_head push -w "node[1-$LAB_NODES]" "$@" file /srv/; }
assert_everywhere() { for node in $(lab hosts); do cmp file "$(srv "$node")/file" || return; done; }
configure_sshd() { printf '%s\n' "${@:2}" | cat - "$(lab etc head)/sshd_config" >"$(lab etc "$1")/sshd_config" && lab reboot "$1"; }
set_shell() { sed "/^lab:/s|/bin/bash|$2|" "$(lab etc head)/passwd" >"$(lab etc "$1")/passwd"; }
at_home() { lab run "$1" sh -c "cd && $2"; }

# Only the last node can be reached from head, and only by ssh. That link sets a steady pace. If a
# busy processor set it, a dip would make the planner try another host in the first one's place.
put_head_outside() {
    lab link head wan 198.19.0.1/24 32mbit
    lab link "node$LAB_NODES" wan 198.19.0.2/24
    lab firewall "node$LAB_NODES"
    lab cut head
    configure_ssh 'Host node*' ' ProxyJump 198.19.0.2'
    LAB_NODES=$((LAB_NODES - 1))
}

@test "from behind a jump host the data enters once, and spreads inside" {
    cluster 5 $((8 * MIB))
    put_head_outside
    on_head pipe -q -w 'node[1-4]' true </dev/null
    for schedule in chain tree binomial; do
        before=$(lab sent head wan)
        run -0 push --json --schedule "$schedule" --interface eth0
        (($(lab sent head wan) - before < 8 * MIB * 115 / 100))
        assert_equal "$(field '[.hosts[].transport] | unique | join(" ")' | grep -o tunnel)" tunnel
        assert_on_nodes file 1 2 3 4
        rm "$(srv 'node1')/file" "$(srv node2)/file" "$(srv node3)/file" "$(srv node4)/file"
    done
    lab root head ip link del eth0
    run -0 push --schedule chain --interface eth0
    assert_line --regexp '^ok +node1 .*chain over tunnel'
    assert_line --regexp '^ok +node\[2-4\] .*chain over tcp'
    run -0 on_head pipe -q -w 'node[1-4]' sha256sum <file
    assert_equal "$(grep -c "$(sha256sum <file)" <<<"$output")" 4
}

@test "hosts that accept only ssh dial out, and two such neighbours are routed around" {
    cluster 5 $((8 * MIB))
    lab firewall node2
    lab firewall node3
    run -0 push --schedule chain
    assert_output --regexp '^ok +node\[1-5\] .*chain over tcp\)$'
    assert_everywhere
}

@test "a machine with two names and two DESTs gets one copy over its link" {
    cluster 3 $((16 * MIB))
    lab run node1 sh -c 'mkdir /srv/other && cp -r ~/.ssh /srv/other/'
    sed -n 's|^lab:\(.*\):/home/lab:|other:\1:/srv/other:|p' "$(lab etc head)/passwd" >>"$(lab etc node1)/passwd"
    configure_ssh 'Host again' ' HostName node1' ' User other' ' HostKeyAlias node1'
    on_head pipe -q -w 'node[1-3],again' true </dev/null
    for source in file -; do
        before=$(lab received node1)
        on_head push -q -w 'node[1-3],again' "$source" "copy$source" <file
        for folder in "$(home node1)" "$(home node2)" "$(home node3)" "$(srv node1)/other"; do
            cmp file "$folder/copy$source"
        done
        (($(lab received node1) - before < 16 * MIB * 12 / 10))
    done
}

@test "if every host accepts only ssh, all go by tunnel, with a warning" {
    cluster 4 $((2 * MIB))
    for host in head $(lab hosts); do lab firewall "$host"; done
    for schedule in chain tree binomial; do
        random_file file $((2 * MIB))
        run -0 push --schedule "$schedule"
        assert_line --regexp '^relaycp: warning: node.*--ports$'
        assert_line --regexp '^ok +node\[1-4\] .*over tunnel'
        assert_everywhere
    done
    run -1 on_head push -w node1 --transport tcp --timeout 2 file /srv/
    assert_line --partial 'cannot get blocks'
}

@test "--ports keeps the listeners in a range that a firewall lets through" {
    cluster 3
    for host in head $(lab hosts); do
        lab firewall "$host"
        lab root "$host" nft add rule inet firewall in tcp dport 7000-7003 accept
    done
    run -0 push --ports 7000-7003
    assert_output --regexp '^ok +node\[1-3\] .*over tcp\)$'
    assert_everywhere
}

@test "of a slow link, a fast one and docker0, the fast one carries most; --interface overrides" {
    cluster 3 $((20 * MIB))
    on_head pipe -q -w 'node[1-3]' true </dev/null
    index=0
    for host in head $(lab hosts); do
        lab shape "$host" 100mbit
        lab root "$host" sh -c 'ip link add docker0 type veth peer name container &&
            ip address add 172.17.0.1/16 dev docker0 && ip link set container up && ip link set docker0 up'
        lab link "$host" fast "198.19.1.$((++index))/24"
    done
    run -0 push -v --schedule chain
    assert_line --regexp '^relaycp: node2: reaches node1 by tcp 198.19.1.2:[0-9]+, the fastest in a trial$'
    for node in $(lab hosts); do (($(lab received "$node" fast) > 15 * MIB)); done
    assert_everywhere
    random_file file $((2 * MIB))
    for choice in eth0 198.18.0.0/16; do
        before=$(lab received node2 fast)
        run -0 push -v --schedule chain --interface "$choice"
        assert_line --regexp '^relaycp: node2: reaches node1 by tcp 198.18.0.2:[0-9]+$'
        (($(lab received node2 fast) - before < 5000))
    done
    run -1 push --interface ib7
    assert_line --regexp '^failed +node\[1-3\] +no running interface has an address that matches --interface ib7$'
}

@test "IPv6 alone is enough" {
    cluster 3
    index=0
    for host in head $(lab hosts); do
        lab link "$host" six "2001:db8::$((++index))/64"
        lab root "$host" ip address flush dev eth0
    done
    run -0 on_head push -v -w '2001:db8::2,[2001:db8::3]:22,lab@2001:db8::4' file /srv/
    assert_line --partial 'by tcp [2001:db8::1]:'
    assert_everywhere
}

@test "names that resolve to 127.0.1.1, or only as ssh aliases, do not matter" {
    cluster 3
    for node in $(lab hosts); do echo "127.0.1.1 $node" >"$(lab etc "$node")/hosts"; done
    configure_ssh 'Host a' ' HostName node1' 'Host b' ' HostName node2' 'Host c' ' HostName node3'
    run -0 on_head push -w a,b,c file /srv/
    assert_output --partial 'over tcp'
    assert_everywhere
}

@test "a ban on forwarding does not matter, but to --control forward" {
    cluster 2
    configure_sshd node1 'AllowTcpForwarding no'
    configure_sshd node2 'AllowStreamLocalForwarding no'
    push
    assert_everywhere
    run -1 push --control forward --timeout 200
    assert_line --regexp '^failed +node\[1-2\] .*sshd did not forward the control socket: see AllowTcpForwarding.*--control stdio$'
}

@test "start-up files that print, other shells and banners do not matter" {
    cluster 5
    at_home node1 'printf "echo Welcome; printf \"no newline\"; echo oops >&2" >.bashrc'
    set_shell node2 /bin/tcsh
    at_home node2 'echo "echo Welcome" >.cshrc'
    set_shell node3 /bin/zsh
    at_home node3 'echo "echo Welcome" >.zshenv'
    set_shell node4 /usr/bin/fish
    at_home node4 'mkdir -p .config/fish && echo "echo Welcome" >.config/fish/config.fish'
    configure_sshd node5 'Banner /etc/passwd'
    for _ in first cached; do
        run -0 push
        assert_output --regexp '^ok +node\[1-5\] '
    done
    assert_everywhere
}

@test "the user's terminal, command, forwardings and master connections do not matter" {
    cluster 3
    configure_ssh 'RequestTTY force' 'RemoteCommand exec tmux' 'LocalForward 8888 localhost:8888' \
        'ExitOnForwardFailure yes' 'ControlMaster auto' 'ControlPath ~/.ssh/%h.master' 'ControlPersist 60'
    for _ in opens reuses; do
        random_file file 300000
        push
        assert_everywhere
    done
    for node in $(lab hosts); do lab run head ssh -O exit "$node"; done
}

@test "no prompt is waited on, even at a terminal, and the host fails with the cure" {
    cluster 5
    configure_sshd node1 'PasswordAuthentication yes'
    rm "$(home node1)/.ssh/authorized_keys"
    ssh-keygen -q -t ed25519 -N '' -f "$WORK/other"
    { echo "node1,node4,node5 $(<"$(lab etc head)/host_key.pub")"; echo "node3 $(<"$WORK/other.pub")"; } \
        >"$(home head)/.ssh/known_hosts"
    configure_ssh 'Host node4' ' ProxyJump node1'
    run -1 lab run head script -qec '/home/lab/relaycp push -q --timeout 250 -w "node[1-5]" file /srv/' /dev/null </dev/null
    assert_line --regexp '^failed +node(1|\[1,4\]) .*Permission denied \(publickey,password.*ssh-copy-id'
    assert_line --regexp '^failed +node2 +Host key verification failed; .*StrictHostKeyChecking=accept-new'
    assert_line --regexp '^failed +node3 +Host key for node3 has changed.*ssh-keygen -R'
    assert_line --regexp '^failed +node(4|\[1,4\]) .*Permission denied'
    assert_on_nodes file 5
}

# bats test_tags=slow
@test "64 logins through a jump host with the default MaxStartups all succeed" {
    cluster 65 1000
    configure_ssh 'Host node* !node65' ' ProxyJump node65'
    on_head push -w 'node[1-64]' file /srv/
    assert_on_nodes file {1..64}
    grep -q MaxStartups "$(srv node65)/../sshd.log"
}

@test "the agent starts although home and /tmp are read-only, full or noexec" {
    cluster 4
    for folder in /home /tmp /var/tmp; do
        lab root node1 mount -o remount,bind,ro "$folder"
        lab root node2 mount -o remount,bind,noexec "$folder"
        lab root node4 mount -o remount,bind,noexec "$folder"
    done
    lab root node3 sh -c 'for folder in /home/lab/.cache /tmp /var/tmp; do
        mkdir -p $folder && mount -t tmpfs -o size=64k,mode=1777 full $folder; done'
    lab root node4 mount -o remount,bind,ro /dev/shm
    run -1 push
    assert_line --regexp '^ok +node\[1-3\] '
    assert_line 'failed  node4      no private folder can hold and run the agent; tried /home/lab/.cache/relaycp /var/tmp/relaycp-2000 /tmp/relaycp-2000 /dev/shm/relaycp-2000'
    assert_on_nodes file 1 2 3
}

@test "hosts that share a home do not race over the agent, nor run one that others could write" {
    cluster 8
    for index in {2..8}; do lab share node1 "node$index" home; done
    push
    assert_everywhere
    agent=$(cached node1)
    assert_whole_agent "$agent"
    chmod 777 "$agent"
    planted=$(stat -c %i "$agent")
    ln "$agent" "$(home node1)/planted"
    run -0 on_head pipe -q -w 'node[1-8]' -- sh -c 'stat -L -c %i /proc/$PPID/exe' </dev/null
    refute_output --regexp ": $planted\b"
    printf '#!/bin/sh\ntouch /srv/ran\n' >"$(cached node1)"
    chmod 777 "${agent%/*}"
    push
    assert_equal "$(find "$(srv head)"/../../*/srv -name ran)" ''
}

@test "hosts need none of libfabric, rdma-core, libarchive and xxHash" {
    cluster 1
    lab root node1 sh -c 'for library in /usr/lib/*/libfabric.so.* \
        /usr/lib/*/libibverbs.so.* /usr/lib/*/libarchive.so.* /usr/lib/*/libxxhash.so.*; do
        [ ! -f "$library" ] || mount --bind /dev/null "$library"; done'
    run ! lab run node1 rsync --version
    tar -czf file.tar.gz file
    on_head push -w node1 --extract file.tar.gz /srv/
    assert_everywhere
}

@test "another architecture or an older libc is named, with --agent" {
    cluster 1
    cp "$BUILD/agents/native" foreign
    printf '\26' | dd of=foreign bs=1 seek=18 conv=notrunc status=none
    run -1 push --agent foreign
    assert_output --regexp '^failed +node1 +the host has another architecture: .*--agent'
    sed 's/GLIBC_2\.34/GLIBC_9.34/' "$BUILD/agents/native" >newer
    run -1 push --agent newer
    assert_output --regexp "^failed +node1 +the host's libc is older than the agent needs: .*--agent"
    run -1 push -e 'setarch linux32 sh -c "exec sh -c ""$2""" -'
    assert_output --regexp "^failed +node1 +the host has another architecture, (i686|armv8l); .*make release"
}

# confine NODE [LIBRARY...]: its user gets a root with only BusyBox and those files of glibc.
confine() {
    configure_sshd "$1" 'ChrootDirectory /run/bare'
    set_shell "$1" /bin/sh
    lab root "$1" sh -ec 'mkdir /run/bare && cd /run/bare && mkdir bin dev srv && mkdir -m 1777 tmp
        mount --bind /srv srv && mount --bind /tmp tmp && mknod -m 666 dev/null c 1 3
        cp /bin/busybox bin/ && chroot . /bin/busybox --install -s /bin
        [ $# = 0 ] || cp -L --parents "$@" .' - "${@:2}"
}

@test "one push reaches hosts without libcrypto or glibc, and replaces their damaged agents" {
    cluster 3
    # shellcheck disable=SC2046
    confine node2 $(ldd "$BUILD/agents/portable" | grep -o '/[^ ]*')
    confine node3
    push
    assert_everywhere
    portable=$(find "$(srv node2)/../tmp" -type f -size "$(stat -c %s "$BUILD/agents/portable")c")
    static=$(find "$(srv node3)/../tmp" -type f)
    truncate -s 100000 "$portable"
    flip_byte "$static" 500000
    random_file file 300000
    push
    assert_everywhere
    cmp "$BUILD/agents/native" "$(cached node1)"
    cmp "$BUILD/agents/portable" "$portable"
    cmp "$BUILD/agents/static" "$static"

    cp "$BUILD/agents/native" "$BUILD/relaycp-static" .
    run -1 push --agent native
    assert_line --regexp '^failed +node2 +the host lacks the libcrypto that the agent needs: agent: error while loading'
    assert_line --regexp '^failed +node3 +the host has another architecture or libc: .*--agent'
    push --agent relaycp-static
}

@test "a DEST that hosts share, or that has two names, is written once" {
    cluster 4 $((16 * MIB))
    lab share node1 node3
    lab shape head 400mbit
    run -0 on_head push --json -w 'node[1-4],198.18.0.5' file /srv/
    assert_everywhere
    assert_equal "$(field '[.hosts[].bytes_sent] | add')" $((3 * 16 * MIB))
    assert_equal "$(field '[.hosts[] | select(.written_by)] | length')" 2
    mkdir tree
    mv file tree/
    run -0 on_head push -w 'node[1-4]' --atomic tree/ /srv/tree
    assert_line --regexp '^note +node[13] +DEST is shared with node[13], so it was written once$'
    assert_on_nodes tree 1 2 3 4
    assert_nothing_hidden "$(srv node1)/"
}

@test "if the writer of a shared DEST crashes, another takes its place" {
    cluster 3 $((16 * MIB))
    lab share node1 node2
    lab share node1 node3
    on_head pipe -q -w 'node[1-3]' true </dev/null
    lab shape head 80mbit
    push -v >"$WORK/out" 2>&1 3>&- &
    eventually has_partial "$(srv node1)" 4096
    writer=$(grep -m 1 -oP 'shares DEST with \K.*' "$WORK/out")
    lab crash "$writer"
    wait $! || (($? == 1))
    lab boot "$writer"
    run cat "$WORK/out"
    assert_line --regexp "^failed +$writer +lost the connection"
    assert_equal "$(grep -c '^failed' "$WORK/out")" 1
    assert_everywhere
}

@test "a launcher that is in the list, or shares DEST, does not harm the source" {
    cluster 2
    lab share head node1
    mkdir tree
    cp file tree/
    chown -R 2000:2000 .
    before=$(find file tree -printf '%p %i %s %T@\n')
    on_head push -w head,node1,node2 file tree /srv/
    run -1 on_head push -w head,node1,node2 tree /srv/tree/copy
    assert_line --regexp '^failed +head,node1 +/srv/tree: is the source itself, and DEST lies inside it$'
    assert_equal "$(find file tree -printf '%p %i %s %T@\n')" "$before"
    cmp file tree/file
    cmp file "$(srv node2)/tree/copy/tree/file"
}

@test "a running program is replaced" {
    cluster 1
    on_head push -w node1 /bin/sleep /srv/program
    lab run node1 sh -c 'echo $$ >pid; exec ./program 100' 3>&- &
    eventually lab run node1 pgrep -x program
    on_head push -w node1 /bin/true /srv/program
    cmp /bin/true "$(srv node1)/program"
    lab run node1 sh -c 'cmp /bin/sleep "/proc/$(cat pid)/exe" && kill "$(cat pid)"'
}

@test "standard input may be closed, and a loop's input is not eaten" {
    cluster 3
    lab run head sh -c '/home/lab/relaycp push -w node1 file /srv/ <&-'
    assert_on_nodes file 1
    lab hosts | lab run head sh -c 'while read -r node; do ~/relaycp push -w "$node" file /srv/; done'
    assert_everywhere
}
