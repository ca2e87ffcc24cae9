# What the tests with real container engines share. LAB names the machine of lab-containers.
# shellcheck shell=bash

machine() { "$PROJECT/tests/tools/lab-containers" "$@" 3>&-; }

# start_machine ENGINE
start_machine() {
    machine up "$1"
    install -m 755 "$BUILD/relaycp" "$(machine dir)/bin/"
}

make_folder() {
    mkdir -p "$1/sub/empty"
    random_file "$1/large" 3000000
    echo small >"$1/sub/with a space"
    ln -s ../large "$1/sub/link"
}

# assert_folder_in FOLDER COMMAND...: the command enters a container, whose /data must hold a copy.
assert_folder_in() {
    local copy
    copy=$(mktemp -d -p "$WORK")
    "${@:2}" tar -C /data -c "$1" </dev/null | tar -C "$copy" -x
    diff -r --no-dereference "$1" "$copy/$1"
}

# The machine sees the processes of all its containers. `sleep 1234` is the command of a job.
job_processes() { machine run pgrep -af 'relaycp|upload\.|sleep 1234'; }
machine_is_idle() { ! job_processes >/dev/null; }

# start_job PLACE ARGUMENT...: runs relaycp by `run` or `laptop`, for await_job and signal_job.
start_job() {
    # shellcheck disable=SC2016
    machine "$1" sh -c 'echo $$ >launcher; exec env --default-signal relaycp "$@"' - "${@:2}" \
        </dev/null >out 2>&1 3>&- &
    # shellcheck disable=SC2034
    job=$!
}

signal_job() { machine run kill "-$1" "$(<launcher)"; }

# commands_run COUNT
commands_run() { (($(machine run pgrep -cxf 'sleep 1234') == $1)); }
