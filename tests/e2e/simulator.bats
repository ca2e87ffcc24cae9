#!/usr/bin/env bats
# The engine and the planner under seeded faults.
# shellcheck disable=SC2030,SC2031

load common

@test "300 seeds pass" {
    "$BUILD/tests/simulate" 0 300
}

# bats test_tags=large
@test "10,000 seeds pass" {
    "$BUILD/tests/simulate" 0 5000 3>&- &
    "$BUILD/tests/simulate" 5000 5000
    wait $!
}

# planted FILE SED_SCRIPT FAILURE: the simulator must find the bug, and name a seed that repeats it.
planted() {
    local objects seed
    sed "$2" "$PROJECT/lib/relay/$1.c" >bug.c
    run ! cmp -s bug.c "$PROJECT/lib/relay/$1.c"
    # Going by the sources leaves out any objects that a moved file has left in the build folder.
    mapfile -t objects < <(
        find "$BUILD"/{lib/base,schedules,tests/sim} -name '*.o'
        find "$PROJECT/lib/relay" -name '*.c' ! -path "*/relay/$1.c" -printf "$BUILD/lib/relay/%P\n" | sed 's/c$/o/'
    )
    cc -O1 -D_GNU_SOURCE -I"$PROJECT" -I"$PROJECT/lib" -Wl,--gc-sections -o simulate bug.c "${objects[@]}" -lxxhash -lcrypto
    run -1 ./simulate 0 2000
    assert_line --index 0 --regexp "^seed [0-9]+ fails .*($3)"
    read -r _ seed _ <<<"$output"
    assert_equal "$(./simulate "$seed" 1)" "$output"
}

# bats test_tags=large
@test "the simulator finds planted bugs" {
    planted engine/engine_state 's/ && slots\[i\].pins == 0//' 'for two things|wrong block'
    planted engine/engine_serve 's/slot->form.fingerprint == ask->form.fingerprint/true/' 'wrong block'
    planted engine/engine_serve 's/ || block >= engine->released/ || true/' 'after releasing it'
    planted engine/engine_serve 's/.block >= below/.block > below/' 'that it had lent'
    planted engine/engine_ask 's/if (!intact) {/if (false) {/' 'without block|does not hold'
    planted engine/engine_ask 's/^    withdraw_asks(engine, host);//' 'deadlock'
    planted plan 's/ && is_just_before(&plan->ring, range->place)/ \&\& false/' 'deadlock'
    planted planner/planner 's/plan != planner->plan_number ||/true ||/' 'deadlock'
    planted planner/planner 's/ || !may_plan//' 'too soon'
}
