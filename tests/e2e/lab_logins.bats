#!/usr/bin/env bats
# Logins through a jump host, with an old ssh, and through a real sudo.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=lab

load common
load lab

setup_file() { start_lab 7; }

failed_logins() { grep -c 'Connection closed by \(authenticating\|invalid\) user' "$(srv "$1")/../sshd.log" || true; }

# allow_sudo NODE RULE...: the node also gets a /root of its own.
allow_sudo() {
    printf '%s\n' "${@:2}" | lab root "$1" sh -c 'install -m 440 /dev/stdin /run/sudoers &&
        mount --bind /run/sudoers /etc/sudoers && mount -t tmpfs -o mode=700 root /root'
}

@test "a jump host that refuses the user is tried once, also where ssh is told to be quiet" {
    echo data >file
    for settings in 'ProxyJump stranger@node7' 'ProxyCommand ssh -q stranger@node7 -qW [%h]:%p' \
        $'ProxyJump stranger@node7\nHost *\nLogLevel QUIET\nControlPath ~/%C\nControlPersist 1'; do
        configure_ssh 'Host node1 node2 node3 node4' "$settings"
        before=$(failed_logins node7)
        run -1 on_head push -w 'node[1-6]' file /srv/
        assert_line --regexp '^failed +node\[1-4\] +the jump host .*stranger@node7: Permission denied'
        assert_line --regexp '^ok +node\[5-6\] '
        assert_equal $(($(failed_logins node7) - before)) 1
    done
    configure_ssh
}

@test "behind a jump host, a first host that refuses or is unknown costs only that host" {
    echo data >file
    configure_ssh 'Host * !node7' 'ProxyJump node7'
    run -1 on_head push -w 'stranger@node1,node[2-3]' file /srv/
    assert_line --regexp '^failed +stranger@node1 +[a-zA-Z@1]*: Permission denied'
    assert_line --regexp '^ok +node\[2-3\] '
    run -1 on_head push -w 'unknown,node[4-5]' file /srv/
    assert_line --regexp '^failed +unknown +channel 0: open failed'
    assert_on_nodes file 2 3 4 5
    configure_ssh
}

@test "a proxy whose server is named after the host fails only the host that refuses" {
    echo data >file
    configure_ssh 'ProxyCommand ssh -F /dev/null -l %r -W localhost:22 %h'
    mv "$(home node1)/.ssh" "$(home node1)/hidden"
    run -1 on_head push -w 'node[1-3]' file /srv/
    mv "$(home node1)/hidden" "$(home node1)/.ssh"
    configure_ssh
    assert_on_nodes file 2 3
}

@test "ssh is asked about one host of a kind, and a name that it rejects costs only that host" {
    echo data >file
    configure_ssh 'Match !host node7 exec "echo >>/srv/asked"' 'ProxyJump node7' 'Host typo' 'HostName %z'
    run -1 on_head push -w 'typo,node[1-6]' file /srv/
    configure_ssh
    assert_on_nodes file 1 2 3 4 5 6
    assert_equal "$(wc -l <asked)" $((2 + 7))
}

@test "a host that closes the connection after its greeting is not taken for a busy one" {
    echo data >file
    cat >"$(lab etc node6)/sshd_config" - "$(lab etc head)/sshd_config" <<<'UsePAM yes'
    lab reboot node6
    lab root node6 touch /run/nologin
    run -1 on_head push -w 'node[5-6]' file /srv/
    refusals=$(lab log node6 | grep -c 'by PAM account')
    cp "$(lab etc head)/sshd_config" "$(lab etc node6)"
    lab reboot node6
    refute_output --partial MaxStartups
    assert_equal "$refusals" 2
}

@test "the cure that is given for unknown host keys works for all hosts at once" {
    echo data >file
    configure_ssh 'UserKnownHostsFile /srv/known'
    run -1 on_head push -w 'node[1-6]' file /srv/
    assert_output --regexp "^failed +node\[1-6\] +Host key verification failed; .* -e '(.*)'$"
    on_head push -w 'node[1-6]' -e "$(cut -d "'" -f 2 <<<"$output")" file /srv/
    on_head push -w 'node[1-6]' file /srv/again
    assert_on_nodes file 1 2 3 4 5 6
    configure_ssh
}

@test "an ssh gets only the options that it knows" {
    echo data >file
    mkdir old
    for unknown in StdinNull 'StdinNull|RemoteCommand'; do
        printf '#!/bin/sh\necho "$*" | grep -qE -- "-o(%s)" && exit 255\nexec ssh "$@"\n' "$unknown" >old/ssh
        chmod +x old/ssh
        on_head push -e old/ssh -w 'node[1-2]' file "/srv/$unknown"
        cmp file "$(srv node2)/$unknown"
    done
    configure_ssh 'StdinNull yes' 'RemoteCommand false'
    on_head push -w 'node[1-2]' file /srv/
    configure_ssh
}

@test "--sudo writes as root, and runs no agent that the user could change" {
    echo data >file
    allow_sudo node1 'lab ALL=(ALL) NOPASSWD: ALL'
    allow_sudo node2 'Defaults env_keep += "HOME XDG_CACHE_HOME PATH"' 'lab ALL=(ALL) NOPASSWD: ALL'
    echo 'export XDG_CACHE_HOME=$HOME/cache PATH=$HOME/bin:$PATH' >"$(home node2)/.bashrc"
    # Root's first choice is unusable on node2, and the user has prepared its second.
    lab root node2 mount -o remount,ro /root
    on_head push -w 'node[1-2]' file /srv/
    lab run node2 cp -a /home/lab/cache/relaycp /var/tmp/relaycp-0
    lab run node2 sh -c 'cd && mkdir bin && for tool in env sh cksum; do ln -s /bin/false bin/$tool; done'

    on_head push --sudo -w 'node[1-2]' file /run/closed/
    for node in node1 node2; do lab root "$node" cat /run/closed/file | cmp - file; done
    run -0 on_head pipe -q --sudo -w 'node[1-2]' -- sh -c \
        'agent=$(readlink /proc/$PPID/exe); echo $(id -u) $PWD $RELAYCP_LOGIN_HOME ${agent%/*} $(stat -c %U:%a $agent ${agent%/*})' </dev/null
    assert_line 'node1: 0 /home/lab /root/.cache/relaycp root:700 root:700'
    assert_line 'node2: 0 /home/lab /tmp/relaycp-0 root:700 root:700'
    assert_equal "$(find "$(home node1)" "$(home node2)" -user root ! -name .bashrc)" ''
    rm "$(home node2)/.bashrc"
    on_head clean --sudo -w node1
    run -0 lab root node1 find /root -type f
    assert_output ''
}

@test "a host whose sudo wants a password or a terminal fails, and says so" {
    echo data >file
    allow_sudo node3 'lab ALL=(ALL) NOPASSWD: ALL'
    allow_sudo node4 'lab ALL=(ALL) ALL'
    allow_sudo node5 'Defaults requiretty' 'lab ALL=(ALL) NOPASSWD: ALL'
    run -1 on_head push --sudo --timeout 1000 -w 'node[3-5]' file /srv/
    assert_line --regexp '^failed +node4 +sudo: a password is required; --sudo needs a rule with NOPASSWD$'
    assert_line --regexp '^failed +node5 +sudo: .*tty.*requiretty$'
    assert_on_nodes file 3
    run -2 on_head push --sudo --local hosts -w node1 file /srv/
    assert_output 'relaycp: --sudo does not go with --local'
}
