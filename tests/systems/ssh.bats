#!/usr/bin/env bats
# New and old releases of OpenSSH. The only way from head to the 32 nodes is the host `jump`, whose
# sshd 10 has the default MaxStartups and PerSourcePenalties.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=lab

load common

JUMP=node33
MASTERS=('ControlMaster auto' 'ControlPath ~/%C' 'ControlPersist 1')

setup_file() {
    require_root
    start_lab 33
    lab link head wan 198.19.0.1/24
    lab link "$JUMP" wan 198.19.0.2/24
    lab root head ip link del eth0
    echo '198.19.0.2 jump' >>"$(lab etc head)/hosts"
    boot_system debian13 node{1..33}
}

# begin_with SYSTEM VERSION: that is head's system and its ssh. The jump host forgets its log, its
# penalties and any changed settings.
begin_with() {
    boot_system "$1" head
    cat "$(lab etc head)/sshd_config" >"$(lab etc "$JUMP")/sshd_config"
    lab reboot "$JUMP"
    configure_ssh
    run -0 lab run head ssh -V
    assert_output --regexp "^OpenSSH_$2"
    random_file file 10000
}

push() { on_head push -w 'node[1-32]' "$@" file /srv/; }
assert_everywhere() { for node in node{1..32}; do cmp file "$(srv "$node")/file" || return; done; }
failed_logins() { lab log "$JUMP" | grep -cE '(closed by|Disconnecting) (authenticating|invalid) user' || true; }

# push_often COUNT OPTION...
push_often() {
    for _ in $(seq "$1"); do
        random_file file 10000
        push "${@:2}" || return
        assert_everywhere || return
    done
}

@test "twenty pushes by ProxyJump lose no login" {
    begin_with debian13 10
    run -0 lab root "$JUMP" /usr/sbin/sshd -T -f /run/lab/sshd_config
    assert_line 'maxstartups 10:30:100'
    assert_line --regexp '^persourcepenalties .*authfail:5'
    configure_ssh 'Host node*' 'ProxyJump jump'
    push_often 20
}

@test "twenty pushes by -e 'ssh -J' lose no login" {
    begin_with debian13 10
    push_often 20 -e 'ssh -J jump'
}

no_master_is_left() { [[ -z $(find "$(home head)" -maxdepth 1 -type s) ]]; }

# Whether logins pile up at a quick jump host is a matter of luck. They are sure to at one that
# takes $1 seconds to look up each key, as it might in a directory.
slow_down_jump() {
    echo "AuthorizedKeysFile none
AuthorizedKeysCommand /bin/sh -c 'sleep $1; cat /home/lab/.ssh/authorized_keys'
AuthorizedKeysCommandUser lab" >>"$(lab etc "$JUMP")/sshd_config"
}

# survives_refusals OPTION...
survives_refusals() {
    lab reboot "$JUMP"
    push_often 1 "$@"
    grep -qi 'drop connection.*MaxStartups' <(lab log "$JUMP")
    eventually no_master_is_left
}

@test "no login is lost when the jump host turns some away, even if settings hide why" {
    begin_with debian13 10
    slow_down_jump 1
    survives_refusals -e 'ssh -J jump'
    configure_ssh 'LogLevel QUIET' 'Host node*' 'ProxyJump jump'
    survives_refusals
    configure_ssh 'LogLevel QUIET' 'Host node*' 'ProxyJump jump' "${MASTERS[@]}"
    survives_refusals
}

@test "twenty pushes with masters for all hosts and LogLevel QUIET lose no login" {
    begin_with debian13 10
    configure_ssh "${MASTERS[@]}" 'LogLevel QUIET' 'Host node*' 'ProxyJump jump'
    for _ in {1..10}; do
        push_often 2
        eventually no_master_is_left
    done
}

# refused_once OPTION...: and the push with the right settings then works without a wait.
refused_once() {
    lab reboot "$JUMP"
    run -1 push "$@"
    assert_line --regexp '^failed +node\[1-32\] +the jump host .*jump.*Permission denied'
    assert_equal "failed logins: $(failed_logins)" 'failed logins: 1'
    configure_ssh 'Host node*' 'ProxyJump jump'
    push_often 1
    configure_ssh
}

@test "a wrong key or user for the jump host costs one failed login" {
    begin_with debian13 10
    lab run head ssh-keygen -q -t ed25519 -N '' -f /srv/wrong
    wrong_key=('Host jump' 'IdentityFile /srv/wrong' 'IdentitiesOnly yes')
    configure_ssh "${wrong_key[@]}" 'Host node*' 'ProxyJump jump'
    refused_once
    configure_ssh "${wrong_key[@]}"
    refused_once -e 'ssh -J jump'
    refused_once -e 'ssh -J stranger@jump'
    configure_ssh "${MASTERS[@]}" 'LogLevel QUIET' 'Host node*' 'ProxyJump stranger@jump'
    refused_once
}

@test "a jump host that is slow to refuse is tried only once too" {
    begin_with debian13 10
    slow_down_jump 4
    lab reboot "$JUMP"
    lab run head ssh-keygen -q -t ed25519 -N '' -f /srv/wrong
    configure_ssh 'Host jump' 'IdentityFile /srv/wrong' 'IdentitiesOnly yes'
    run -1 push -e 'ssh -J jump'
    assert_line --regexp '^failed +node\[1-32\] +the jump host jump: .*Permission denied'
    assert_equal "$(failed_logins)" 1
}

@test "hosts that lack the key cost only themselves, even the first" {
    begin_with debian13 10
    configure_ssh 'Host node*' 'ProxyJump jump'
    for node in node1 node2 node17; do mv "$(home "$node")"/.ssh/{authorized_keys,away}; done
    run push
    for node in node1 node2 node17; do mv "$(home "$node")"/.ssh/{away,authorized_keys}; done
    assert_failure 1
    assert_line --regexp '^failed +node\[1-2,17\] +lab@HOST: Permission denied.*ssh-copy-id'
    assert_on_nodes file {3..16} {18..32}
    assert_equal "$(failed_logins)" 0
}

@test "the cures for unknown host keys work, for the jump host and then for all hosts at once" {
    begin_with debian13 10
    configure_ssh 'UserKnownHostsFile /srv/known'
    run -1 push -e 'ssh -J jump'
    assert_line --regexp '^failed +node\[1-32\] +the jump host jump: Host key verification failed; log in to it once'
    lab run head ssh -oStrictHostKeyChecking=accept-new jump true
    run -1 push -e 'ssh -J jump'
    assert_line --regexp "^failed +node\[1-32\] +Host key verification failed; .* -e '.*'$"
    push_often 1 -e "$(grep ^failed <<<"$output" | cut -d "'" -f 2)"
    push_often 1 -e 'ssh -J jump'
}

# works_from SYSTEM VERSION
works_from() {
    begin_with "$@"
    install_release x86_64 head
    configure_ssh 'Host node*' 'ProxyJump jump' 'RemoteCommand false' 'RequestTTY force'
    for control in stdio forward; do
        random_file file 10000
        released_on head push --control "$control" -w 'jump,node[1-32]' file /srv/
        assert_everywhere
        cmp file "$(srv "$JUMP")/file"
    done
    configure_ssh 'Host node*' 'ProxyJump stranger@jump'
    run -1 released_on head push -w 'node[1-32]' file /srv/
    assert_line --regexp '^failed +node\[1-32\] +the jump host .*jump.*Permission denied'
    assert_equal "$(failed_logins)" 1
}

@test "ssh 8.4, which lacks StdinNull, logs in with either control channel" { works_from debian11 8.4; }
@test "ssh 8.7 on glibc 2.17 logs in with either control channel" { works_from glibc2.17 8.7; }
