#!/usr/bin/env bats
# The progress line, in a real terminal. Host n2 holds each pipe up until the test lets it go.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

terminal() { tmux -S "$WORK/tmux" -f /dev/null "$@" 3>&-; }

# With all that has scrolled away, and with wrapped lines joined.
screen() { terminal capture-pane -p -J -S - | sed 's/ *$//' | grep .; }
screen_has() { screen | grep -qE -- "$1"; }
await_screen() { eventually screen_has "$1" || fail "$(screen)"; }

teardown() {
    terminal kill-server 2>/dev/null || true
    leave_work_folder
}

# start_terminal COLUMNS COMMAND
start_terminal() {
    terminal new-session -d -x "$1" -y 20 sh -c "trap : INT; $2; echo status \$?; read -r _"
}

# start_pipe COLUMNS [OPTIONS]
start_pipe() {
    echo 'case $PWD in *2) until [ -e ../../go ]; do sleep 0.05; done ;; esac; exec cat >/dev/null' >reader
    start_terminal "$1" "head -c 64M /dev/zero | relaycp pipe --local hosts -w 'n[1-3]' $2 sh ../../reader"
}

@test "the line follows the window's width, and leaves nothing behind, even from the top row" {
    start_pipe 12
    await_screen '^[0-9.]+ [KM]iB$'
    terminal resize-window -x 200
    await_screen 'B/s  slowest reader n2$'
    touch go
    await_screen '^status 0$'
    assert_equal "$(screen | cut -c 1-6)" $'ok    \nstatus'
}

@test "a narrow window tells of a failed host" {
    wrap_host n3 false
    start_pipe 40 '--agent ./agent'
    await_screen 'B/s  1 failed$'
    touch go
    await_screen '^status 1$'
}

@test "a narrow window gets the summary broken between words, and a file gets it whole" {
    local push="relaycp push --local hosts -w 'n[1-3]' --stats --agent ./agent file"
    wrap_host n3 "sh -c 'echo this host has a long story to tell of why it cannot start >&2'"
    echo data >file
    start_terminal 40 "$push one >log; $push two"
    await_screen '^status 1$'
    run screen
    refute_line --regexp '.{41}'
    assert_regex "$(tr -s ' \n' ' ' <<<"$output")" 'failed n3 .*a long story to tell of why it cannot start'
    run -0 grep '^failed  n3 .*a long story to tell of why it cannot start' log
}

@test "a file gets no progress line" {
    touch go
    start_pipe 80 '--bwlimit 128M >log 2>&1'
    await_screen '^status 0$'
    assert_equal "$(cut -c 1-6 log)" 'ok    '
}

@test "output that reaches the screen through a pipe is not mixed with the line" {
    echo 'until [ -e ../../go ]; do sleep 0.05; done; wc -c' >reader
    start_terminal 80 "head -c 64M /dev/zero | relaycp pipe --local hosts -w n1 sh ../../reader | cat"
    await_screen 'B/s$'
    touch go
    await_screen '^status 0$'
    assert_equal "$(screen | head -n 1)" 'n1: 67108864'
}

@test "a probe says that it is measuring, until it is interrupted" {
    start_terminal 80 "relaycp probe --local hosts -w 'n[1-2]' --size 1 --iterations 2000000000"
    await_screen '^measuring the links$'
    terminal send-keys C-c
    await_screen '^status 130$'
    run ! screen_has 'the links'
}
