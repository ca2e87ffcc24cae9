# Tests in the lab: real sshd, shaped links, an ordinary user. One lab serves a whole file,
# unless that sets LAB_FOR_EACH_TEST.
# shellcheck shell=bash

lab() { "$PROJECT/tests/tools/lab" "$@" 3>&-; }

# start_lab NODES [RATE]
start_lab() {
    ((EUID == 0)) || return 0
    export LAB=test$$ LAB_NODES=$1 LAB_RATE=${2:-none}
    lab up "$1" "$LAB_RATE"
    install -m 755 "$BUILD/relaycp" "$(lab dir head)/../home/lab/relaycp"
}

teardown_file() { [[ -z ${LAB:-} ]] || lab down; }

srv() { echo "/dev/shm/$LAB.lab/$1/srv"; }
home() { echo "/dev/shm/$LAB.lab/$1/home/lab"; }
on_head() { lab run head /home/lab/relaycp "$@"; }

setup() {
    require_root
    enter_work_folder
    [[ -n ${LAB_FOR_EACH_TEST:-} ]] || cd "$(srv head)" || return
}

# The lab's ordinary user has no process but those of a job.
lab_is_idle() { [[ -z $(for host in head $(lab hosts); do lab processes "$host"; done) ]]; }

teardown() {
    ((EUID == 0)) || return 0
    local idle=yes
    eventually lab_is_idle || idle=no
    if [[ -n ${LAB_FOR_EACH_TEST:-} ]]; then lab down; else find "/dev/shm/$LAB.lab/"*/srv -mindepth 1 -delete; fi
    leave_work_folder
    assert_equal "lab is idle: $idle" "lab is idle: yes"
}

# assert_on_nodes NAME NUMBER...
assert_on_nodes() {
    local number
    for number in "${@:2}"; do diff -rq "$1" "$(srv "node$number")/$1" || return; done
}

configure_ssh() { printf '%s\n' "$@" >"$(home head)/.ssh/config"; }

# Prints the paths of the agents in a host's home.
cached() { find "$(home "$1")/.cache/relaycp" -type f 2>/dev/null; }

# An agent's name holds the SHA-256 of what the launcher meant to send.
assert_whole_agent() { assert_regex "${1##*/}" "^relaycp-$(sha256sum <"$1" | cut -c 1-64)\."; }
