# What all end-to-end tests share. Each runs in an empty folder of its own.
# shellcheck shell=bash disable=SC2034

bats_require_minimum_version 1.8.0
bats_load_library bats-support
bats_load_library bats-assert

PROJECT=$(realpath "$BATS_TEST_DIRNAME/../..")
export PROJECT
MIB=$((1024 * 1024))

# Not under bats's own folder, which an ordinary user may not enter.
enter_work_folder() {
    WORK=$(mktemp -d)
    chmod 755 "$WORK"
    mkdir "$WORK/bin" "$WORK/files"
    mkdir -m 1777 "$WORK/reports"
    cp "$BUILD/relaycp" "$WORK/bin/"
    PATH=$WORK/bin:$PATH
    # An agent's standard error goes unread if its job succeeds, so sanitizers report to files.
    export {ASAN,UBSAN,TSAN}_OPTIONS="log_path=$WORK/reports/sanitizer"
    TSAN_OPTIONS+=:atexit_sleep_ms=0
    # Before LLVM 17, they misread the thread-local storage of a loaded library if it happens to
    # start 16 bytes into a page, and then crash.
    ASAN_OPTIONS+=:intercept_tls_get_addr=0 TSAN_OPTIONS+=:intercept_tls_get_addr=0
    # Its providers leak what they know of a connection.
    echo leak:libfabric.so >"$WORK/leaks"
    export LSAN_OPTIONS="suppressions=$WORK/leaks:print_suppressions=0"
    unset PBS_NODEFILE WCOLL SLURM_JOB_ID LSB_MCPU_HOSTS LSB_DJOB_HOSTFILE LSB_HOSTS PE_HOSTFILE RELAYCP_RACK
    umask 022
    cd "$WORK/files" || return
}

# Only root can empty a read-only folder with rm alone.
remove_all() {
    local path
    for path; do [[ ! -d $path ]] || chmod -R u+rwx "$path"; done
    rm -rf "$@"
}

leave_work_folder() {
    local reports left
    cd / || return
    eventually no_process_left || left=$(our_processes)
    # shellcheck disable=SC2086
    [[ -z $left ]] || kill -KILL $left
    reports=$(find "$WORK/reports" -type f -exec cat {} +)
    findmnt -rno TARGET | grep "^$WORK/" | sort -r | xargs -r umount
    remove_all "$WORK"
    assert_equal "$reports" ""
    assert_equal "processes left: $left" "processes left: "
}

setup() { enter_work_folder; }
teardown() { leave_work_folder; }

# Those that run this test's copy of the program.
our_processes() { find /proc -mindepth 2 -maxdepth 2 -name exe -lname "$WORK/bin/relaycp" 2>/dev/null | cut -d/ -f3; }
no_process_left() { [[ -z $(our_processes) ]]; }
is_gone() { [[ ! -e /proc/$1 ]] || grep -q '^State:.*Z' "/proc/$1/status"; }

agent_of() {
    local process
    for process in $(our_processes); do
        if grep -qzx "HOME=$PWD/hosts/$1" "/proc/$process/environ" 2>/dev/null; then echo "$process"; fi
    done | grep .
}

# eventually COMMAND...: waits for it to succeed. The limit only turns a hang into a failure.
eventually() {
    local deadline=$((SECONDS + ${PATIENCE:-30}))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.01
    done
}

# on COUNT SUBCOMMAND ARGUMENT...: hosts n1, n2, ... whose homes are hosts/n1, hosts/n2, ...
on() { "${AS[@]}" relaycp "$2" --local hosts -w "n[1-$1]" "${@:3}"; }

# The same in the background, with the launcher's id in $job, and its output in the file out.
start_on() {
    env --default-signal relaycp "$2" --local hosts -w "n[1-$1]" "${@:3}" <"${INPUT:-/dev/null}" >out 2>&1 3>&- 4>&- &
    job=$!
}

await_job() {
    status=0
    wait "$job" || status=$?
    output=$(<out)
    mapfile -t lines <out
}

# The job's input comes from descriptor 4, so a test decides how far it gets.
start_fed() {
    rm -f feed
    mkfifo feed
    INPUT=feed start_on "$@"
    exec 4>feed
}

# await_blocks HOST...: returns when a part of `copy` is on each, from a push or from a command.
# That the launcher has taken its input proves nothing, since it does not wait for a slow login.
await_blocks() {
    local host
    for host; do eventually has_blocks "hosts/$host" || return; done
}
has_blocks() { [[ -s $1/copy ]] || has_partial "$1"; }

# wrap_host HOST COMMAND: writes `agent`, for --agent, which runs that host's under the command.
wrap_host() {
    # shellcheck disable=SC2016
    printf '#!/bin/sh\ncase $HOME in */%s) exec %s relaycp "$@" ;; esac\nexec relaycp "$@"\n' "$1" "$2" >agent
    chmod +x agent
    ASAN_OPTIONS+=:detect_leaks=0
}

# start_paused HOST MOMENT COUNT SUBCOMMAND ARGUMENT...: as start_on, and returns once that host has
# stopped at the moment, until resume_job. TRACE may hold an expression for strace.
#   prepare  it has looked at DEST and made the staged folders, but no file
#   hashed   the first answer has come, to asks that name its old content, and none has been checked
#   written  the files have their content, and links and folders are yet to be completed
#   finish   all has arrived, and the launcher has not been told so
#   commit   it has been told to commit, and has yet to check anything
#   check    it has checked everything, and has yet to change a final name
#   switch   it has made its first exchange
start_paused() {
    rm -f "$WORK/paused"
    cmp -s "$BUILD/tests/faulty-relaycp" "$WORK/bin/relaycp" ||
        cp --remove-destination "$BUILD/tests/faulty-relaycp" "$WORK/bin/relaycp"
    wrap_host "$1" "env PAUSE_AT=$2 PAUSE_FILE=$WORK/paused ${TRACE:+strace -f -o /dev/null -e $TRACE}"
    start_on "$3" "$4" --agent ./agent "${@:5}"
    eventually test -e "$WORK/paused"
}

resume_job() {
    rm "$WORK/paused"
    await_job
}

# Gives the work folder to an ordinary user, as whom `on` then runs.
become_user() {
    ((EUID == 0)) || return 0
    chown -hR 2001:2001 .
    AS=(setpriv --reuid 2001 --regid 2001 --clear-groups)
}

require_root() {
    ((EUID != 0)) || return 0
    [[ -z ${CI:-} ]] || fail "this test needs root, and must run in CI"
    skip "needs root"
}

# A line of the help begins with its option, and the last lines are a list of further ones.
options_in_help() { relaycp "$1" --help | grep -oP '(^ +(-., )?|^More in .*?: |\G )\K--[a-z0-9-]+'; }
subcommands() { relaycp --help | awk '/^Usage/ { on = 1 } on && $1 == "relaycp" { print $2 }'; }

random_file() { head -c "$2" /dev/urandom >"$1"; }

# Changes one byte, and keeps the size and the time.
flip_byte() {
    touch -r "$1" "$WORK/time"
    tail -c "+$(($2 + 1))" "$1" | head -c 1 | LC_ALL=C tr '\0-\377' '\1-\377\0' >"$WORK/byte"
    dd if="$WORK/byte" of="$1" bs=1 seek="$2" conv=notrunc status=none
    touch -r "$WORK/time" "$1"
}

# small_disk HOST SIZE: the host's home holds only so much.
small_disk() {
    require_root
    mkdir -p "hosts/$1"
    mount -t tmpfs -o "size=$2" small "hosts/$1"
}

# assert_copies COUNT SOURCE PATH
assert_copies() {
    local index
    for ((index = 1; index <= $1; index++)); do cmp "$2" "hosts/n$index/$3" || return; done
}

assert_same_tree() { assert_equal "$(rsync -aHAXnci --delete --modify-window=-1 "$1/" "$2/" 2>&1)" ""; }
hidden_names() { find "$@" -name '.relaycp-*' -prune -print; }
assert_nothing_hidden() { assert_equal "$(hidden_names "${@:-hosts}")" ""; }
has_partial() { [[ -n $(find "$1" -name '.relaycp-*.part' -size +"${2:-0}" 2>/dev/null) ]]; }
sent() { field '.hosts[].bytes_sent' | xargs; }
statuses() { field '.hosts[].status' | xargs; }
field() { jq -r "$1" <<<"$output"; }

# bad_usage TEXT ARGUMENT...: wrong usage is refused with status 2, and no host is started.
bad_usage() {
    run -2 relaycp "${@:2}"
    assert_output --partial "$1"
    [[ ! -e hosts/n1 ]]
}

# assert_refused TEXT...: the job has failed as for a bad source, and has left nothing.
assert_refused() {
    local text
    assert_failure 2
    for text; do assert_output --partial "$text"; done
    [[ ! -e hosts ]] || assert_nothing_hidden hosts
}
