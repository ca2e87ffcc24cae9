#!/usr/bin/env bats
# Completions, in the real shells and a real terminal.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154,SC2317
# bats file_tags=large

load common

terminal() { tmux -S "$WORK/tmux" "$@" 3>&-; }
screen_has() { terminal capture-pane -p | grep -qE -- "$1"; }

teardown() {
    terminal kill-server 2>/dev/null || true
    leave_work_folder
}

# start_shell COMMAND
start_shell() {
    mkdir -p .ssh
    printf 'Host alpha-one bravo-two *.wild\r\n  HostName 192.0.2.1\r\n  host=charlie-three # spare\n' >.ssh/config
    touch payload.bin
    HOME=$PWD XDG_CONFIG_HOME=$PWD XDG_DATA_HOME=$PWD terminal -f /dev/null new-session -d -x 200 -y 80 "$1"
}

# press LINE: types it and a tab, on a clean screen.
press() {
    terminal send-keys C-u
    terminal send-keys clear Enter "echo screen $((++screens))" Enter
    eventually screen_has "^screen $screens\$"
    terminal send-keys -l "relaycp $1"
    terminal send-keys Tab
}

completes() {
    press "$1"
    eventually screen_has "relaycp $2" || fail "$(terminal capture-pane -p)"
}

completes_everything() {
    completes ver verify
    completes allg allgather
    completes 'run --fo' 'run --fold'
    completes 'push --sched' 'push --schedule'
    completes 'push --schedule bin' 'push --schedule binomial'
    completes 'probe --pattern=ga' 'probe --pattern=gather'
    completes 'push -w alp' 'push -w alpha-one'
    completes 'push -w alpha-one,br' 'push -w alpha-one,bravo-two'
    completes 'verify -x ch' 'verify -x charlie-three'
    completes 'push -H pay' 'push -H payload.bin'
    completes 'pipe -w n1 -- sha256s' 'pipe -w n1 -- sha256sum'
    completes 'push -q payl' 'push -q payload.bin'
}

# agrees_with_help FUNCTION: which prints the options that a shell offers for a subcommand.
agrees_with_help() {
    for command in $(subcommands); do
        assert_equal "$("$1" "$command" | grep -oE -- '(^|[ {,])--[a-z0-9-]+' | tr -d ' {,' | sort -u)" \
            "$(options_in_help "$command" | sort)"
    done
}

@test "bash completes, and offers the options of --help" {
    start_shell "bash --rcfile $PROJECT/completions/relaycp.bash"
    completes_everything
    offers() { bash -c 'source "$0"; COMP_WORDS=(relaycp "$1" --); COMP_CWORD=2; _relaycp relaycp -- "$1"; echo "${COMPREPLY[@]}"' "$PROJECT/completions/relaycp.bash" "$1"; }
    agrees_with_help offers
}

@test "zsh does" {
    echo "bindkey -e; fpath=($PROJECT/completions \$fpath); autoload compinit; compinit -u -D" >.zshrc
    start_shell 'zsh -d'
    completes_everything
    offers() { zsh -fc '_arguments() { print -l -- ${${@%%\[*}#\*} }; words=(relaycp $1 --); CURRENT=3; list() { source $ZSH_ARGZERO }; list' "$PROJECT/completions/_relaycp" "$1"; }
    agrees_with_help offers
}

@test "fish does" {
    mkdir -p fish/generated_completions
    start_shell "fish -N -C 'set fish_autosuggestion_enabled 0; source $PROJECT/completions/relaycp.fish'"
    completes_everything
    offers() { HOME=$PWD fish -N -c "source $PROJECT/completions/relaycp.fish; complete -C 'relaycp $1 --'" | cut -f1; }
    agrees_with_help offers
}
