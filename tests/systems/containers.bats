#!/usr/bin/env bats
# A real Docker engine and a real Podman, each on a machine of its own. Every test tries both.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154,SC2317

load ../e2e/common
load containers

# with_each_engine FUNCTION: calls it with `engine` set, in that machine's /srv.
with_each_engine() {
    for engine in docker podman; do
        echo "with $engine:"
        export LAB=$engine$LAB_SUFFIX
        [[ ! -d $(machine dir) ]] || cd "$(machine dir)" || return
        "$1"
    done
}

engine() { machine run "$engine" "$@"; }
launch() { machine run relaycp "$1" --launcher "$engine" "${@:2}"; }

# start_container NAME IMAGE APP [OPTION...]
start_container() { engine run -d --name "$1" --label "app=$3" "${@:4}" "localhost/$2" >/dev/null; }

# assert_in_containers FOLDER CONTAINER...
assert_in_containers() {
    local container
    for container in "${@:2}"; do assert_folder_in "$1" engine exec "$container" || return; done
}

start_engine() {
    start_machine "$engine"
    start_container worker-0 busybox worker --label tier=front
    start_container worker-1 debian worker --label tier=back
    start_container worker-2 busybox worker --label tier=front
    make_folder "$(machine dir)/folder"
}

stop_engine() { machine down; }

clear_engine() {
    local container
    eventually machine_is_idle || left+=$(job_processes)
    for container in worker-{0..2}; do engine exec "$container" rm -rf /data; done
}

setup_file() {
    export LAB_SUFFIX=$$
    ((EUID != 0)) || with_each_engine start_engine
}

teardown_file() { ((EUID != 0)) || with_each_engine stop_engine; }

setup() {
    require_root
    enter_work_folder
}

teardown() {
    ((EUID == 0)) || return 0
    local left=
    with_each_engine clear_engine
    leave_work_folder
    assert_equal "left on the machines: $left" "left on the machines: "
}

@test "containers get a folder, by their labels or their names" {
    check() {
        run -0 launch push --selector 'app=worker, tier=front' folder /data/
        assert_output --regexp '^ok +worker-\[0,2\] .* over tcp\)$'
        engine exec worker-1 test ! -e /data
        run -0 launch push -w 'worker-[1-2]' folder /data/
        assert_in_containers folder worker-{0..2}
        run -0 launch hosts --selector tier -x 'worker-[0,2]'
        assert_output worker-1
    }
    with_each_engine check
}

@test "containers with no network get every byte through exec, as the user that -l names" {
    check() {
        start_container alone-0 debian alone --network none
        start_container alone-1 busybox alone --network none
        run -0 launch push --selector app=alone folder /data/
        assert_in_containers folder alone-{0,1}
        run -0 launch push -l nobody -w alone-0,4321@alone-1 folder /tmp/
        assert_equal "$(engine exec alone-0 stat -c %U /tmp/folder/large)" nobody
        assert_equal "$(engine exec alone-1 stat -c %u /tmp/folder/large)" 4321
    }
    with_each_engine check
}

@test "a read-only container works as the docs say" {
    check() {
        start_container sealed busybox sealed --read-only --tmpfs /tmp:exec --tmpfs /data
        run -0 launch push -w sealed folder /data/
        assert_in_containers folder sealed
    }
    with_each_engine check
}

@test "a selector leaves out the containers that have ended, and fails for the paused and unstarted" {
    check() {
        start_container running busybox mixed
        engine run --name ended --label app=mixed localhost/busybox true
        run -0 launch push --selector app=mixed folder /data/
        assert_line 'relaycp: warning: --selector leaves out containers that have ended or are ending: ended'
        engine create --name unstarted --label app=mixed localhost/busybox
        start_container paused busybox mixed
        engine pause paused
        run -1 launch push --selector app=mixed folder /data/
        assert_line --regexp '^failed +(paused,)?unstarted(,paused)? +the container is not running$'
        assert_line --regexp '^failed +(unstarted,)?paused'
        assert_in_containers folder running
        run -2 launch push --selector app=none folder /data/
        assert_output 'relaycp: --selector app=none: no container matches'
        run -2 launch push --selector=--all folder /data/
        assert_output 'relaycp: --selector --all: no container matches'
    }
    with_each_engine check
}

@test "a missing container, a missing user and an image with no sh are told apart" {
    check() {
        start_container bare no-shell bare
        run -1 launch push -w bare,missing,stranger@worker-1,worker-0 folder /data/
        assert_line --regexp '^failed +bare +the container has no sh, '
        assert_line --regexp '^failed +missing .*[Nn]o such container'
        assert_line --regexp '^failed +stranger@worker-1 .*unable to find user stranger'
        assert_in_containers folder worker-0
    }
    with_each_engine check
}

@test "Ctrl-C and SIGKILL leave no process in the containers" {
    check() {
        local signal
        for signal in INT KILL; do
            start_job run run --launcher "$engine" --selector app=worker -- sh -c 'sleep 1234; :'
            eventually commands_run 3
            signal_job "$signal"
            await_job
            assert_failure
            eventually machine_is_idle
        done
    }
    with_each_engine check
}

@test "a container that is removed during a job costs only that container" {
    check() {
        start_container victim busybox victim
        rm -f feed
        mkfifo feed
        start_job run push --launcher "$engine" -w victim,worker-0,worker-1 --from 'cat feed' /data/copy
        exec 4>feed
        head -c $((2 * MIB)) folder/large >&4
        eventually engine exec victim sh -c 'find /data -size +512k | grep -q .'
        engine kill victim
        tail -c +$((2 * MIB + 1)) folder/large >&4
        exec 4>&-
        await_job
        assert_failure 1
        assert_line --regexp '^failed +victim +lost the connection'
        engine exec worker-0 cat /data/copy | cmp - folder/large
        engine exec worker-1 cat /data/copy | cmp - folder/large
    }
    with_each_engine check
}

@test "verify and pipe work in containers" {
    check() {
        launch push -q --selector app=worker folder /data/
        run -0 launch verify --selector app=worker folder /data/
        engine exec worker-1 rm /data/folder/large
        run -3 launch verify --selector app=worker folder /data/
        run -0 launch pipe --selector app=worker -- sha256sum <folder/large
        assert_equal "$(grep -c "^worker-.: $(sha256sum <folder/large)" <<<"$output")" 3
    }
    with_each_engine check
}

@test "the container that holds a Podman pod open is no host" {
    export LAB=podman$LAB_SUFFIX
    engine=podman
    engine pod create --name pod --label app=pod --infra-image localhost/no-shell --infra-command 'sleep infinity'
    start_container member busybox pod --pod pod
    assert_equal "$(engine ps -q --filter label=app=pod | wc -l)" 2
    run -0 launch hosts --selector app=pod
    assert_output member
}
