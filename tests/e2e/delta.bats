#!/usr/bin/env bats
# --delta-from
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

SIZE=$((2 * MIB))

setup() {
    enter_work_folder
    mkdir old new
    random_file old/weights $SIZE
    "$PROJECT/tests/tools/perturb" 1 old/weights new/weights
}

# give_old HOST...
give_old() {
    local host
    for host; do rm -rf "hosts/$host/model" && mkdir -p "hosts/$host" && cp -a old "hosts/$host/model"; done
}

# Prints what each host was sent, as `difference` or `whole`, or else in bytes.
kinds() { field ".hosts[].bytes_sent | if . > 0 and . < $SIZE / 20 then \"difference\" elif . == $SIZE then \"whole\" else . end" | xargs; }

@test "hosts with the older version get differences, under every schedule and option" {
    for options in '--schedule chain' '--schedule tree -z' '--schedule binomial --no-encrypt' --read-on-hosts --inplace --atomic; do
        give_old n{1..4}
        # shellcheck disable=SC2086
        run -0 on 4 push --json --block-size 64K $options --delta-from old new/ model
        assert_equal "$options: $(kinds)" "$options: difference difference difference difference"
        assert_copies 4 new/weights model/weights
    done
}

@test "a host with no or other content gets whole blocks, wherever it stands, and no other does" {
    for odd in 1 2 4; do
        give_old n{1..4}
        if ((odd == 1)); then random_file hosts/n1/model/weights $SIZE; else rm "hosts/n$odd/model/weights"; fi
        run -0 on 4 push --json --schedule chain --block-size 64K --delta-from old new/ model
        expected=(difference difference difference difference)
        expected[odd - 1]=whole
        assert_equal "$(kinds)" "${expected[*]}"
        assert_copies 4 new/weights model/weights
    done
    for schedule in tree binomial; do
        give_old n{1,3,4}
        rm -r hosts/n2/model
        on 4 push -q --schedule "$schedule" --block-size 64K --delta-from old new/ model
        assert_copies 4 new/weights model/weights
    done
}

@test "the older content may be in --copy-dest, and the source on a host or in a tar" {
    give_old n1 n2
    rm -r hosts/n2/model && cp -a old hosts/n2/second
    run -0 on 2 push --json --delta-from old --copy-dest ../model --copy-dest ../second new step-2
    assert_equal "$(kinds)" 'difference difference'
    assert_copies 2 new/weights step-2/new/weights

    give_old n1 n2
    cp -a old new hosts/n1/
    run -0 on 2 push --json --delta-from \~/old/weights n1:new/weights model/
    assert_equal "$(kinds)" 'difference difference'
    assert_copies 2 new/weights model/weights

    give_old n1 n2
    tar -C new -cf new.tar .
    run -0 on 2 push --json --delta-from old --extract new.tar model
    assert_equal "$(kinds)" 'difference difference'
    assert_copies 2 new/weights model/weights
}

@test "a difference that does not pay is not used, and a wrong older version does no harm" {
    give_old n1
    random_file new/weights $SIZE
    run -0 on 1 push --json --delta-from old new/ model
    assert_equal "$(kinds)" whole

    "$PROJECT/tests/tools/perturb" 1 old/weights new/weights
    run -0 on 1 push --json --delta-from old new/ model
    assert_equal "$(kinds)" whole
    assert_copies 1 new/weights model/weights
}

@test "small files, and files that grew or shrank, have differences too" {
    for name in 1 2 3; do random_file "old/$name" 5000; done
    random_file old/grows 100000
    random_file old/shrinks 100000
    for file in old/*; do "$PROJECT/tests/tools/perturb" 1 "$file" "new/${file#*/}"; done
    echo more >>new/grows
    truncate -s 99000 new/shrinks
    give_old n1 n2
    run -0 on 2 push --json --block-size 64K --delta-from old new/ model
    (($(field '.hosts[1].bytes_sent') < 70000))
    assert_same_tree new hosts/n2/model
}

@test "an older version that is missing, or a stream, is refused" {
    run -2 on 1 push --delta-from absent new/ model
    assert_output --partial '--delta-from: absent: No such file'
    run -2 on 1 push --delta-from old/weights new/ model
    assert_output --partial 'Not a directory'
    run -2 on 1 push --delta-from old --from true model
    assert_output --partial 'not a stream'
}
