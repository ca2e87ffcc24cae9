# What the tests of the library share. tests/library has the scenarios.
# shellcheck shell=bash disable=SC2154

# play HOSTS [RUN_OPTION...] -- SCENARIO...: passes if all ranks do, in silence.
play() {
    local options=()
    while [[ $2 != -- ]]; do options+=("$2") && set -- "$1" "${@:3}"; done
    run -0 on "$1" run -q "${options[@]}" -- "$BUILD/tests/scenarios" "${@:3}"
    assert_output ''
}

# plays_all [RUN_OPTION...]: one of everything, on 4 ranks.
plays_all() {
    play 4 "$@" -- order senders too-small slots allgather groups broadcasts buffers refusal signals early-leave
    play 2 "$@" -- --no-encrypt slots order broadcasts
}

# survives_a_killed_rank [RUN_OPTION...]
survives_a_killed_rank() {
    run -1 on 4 run "$@" -- "$BUILD/tests/scenarios" killed-relay
    assert_line --regexp '^ok +n\[1,3-4\] '
    assert_line --regexp '^failed +n2 .* killed by signal 9'
    assert_equal "$(grep -c ': complete$' <<<"$output")" 3
}
