#!/usr/bin/env bats
# One program with each host's own RDMA libraries: libfabric 1.11, 1.17 and 2.1, which are those of
# Debian 11, 12 and 13, and rdma-core 28, 33, 44 and 56.
# shellcheck disable=SC2016,SC2030,SC2031,SC2034,SC2154

load ../e2e/common
load ../stand_ins/libfabric
load rdma_hosts

setup_file() {
    local system
    require_root
    for system in debian11 debian12 debian13; do
        declare -gx "ROOT_$system=$("$PROJECT/tests/tools/system-root" "$system")"
    done
    build_stand_in
}

setup() {
    enter_work_folder
    write_system_agent
    random_file file $((8 * MIB))
}

@test "libfabric 1.x and 2.x meet, in each direction" {
    for pair in debian13a,debian11b debian11a,debian13b debian13a,debian12b debian11a,debian12b; do
        rm -rf hosts
        run -0 --separate-stderr on_systems "$pair" push --json --transport fabric --schedule chain file copy
        assert_equal "$(field '.hosts[].transport' | xargs)" 'fabric:tcp fabric:tcp'
        assert_copies_everywhere file copy
    done
}

@test "libfabric 2.x passes the conformance suite" {
    cp "$BUILD/tests/unit/test_pair" "$(cc -print-file-name=libcmocka.so.0)" .
    run -0 "$PROJECT/tests/tools/in-root" --bind "$WORK" --chdir "$PWD" "$ROOT_debian13" \
        env LD_LIBRARY_PATH=. ./test_pair 127.0.0.1 fabric:tcp
}

@test "they share a range of ports, and small blocks" {
    run -0 on_systems 'debian[11-13]a,debian[11-13]b' push --transport fabric:tcp --ports 23140-23159 \
        --block-size 4K --schedule binomial file copy
    assert_copies_everywhere file copy
}

@test "they meet under auto, on what passes for Slingshot" {
    cp "$STAND_IN/libfabric.so.1" .
    STAND_IN=$PWD
    use_stand_in
    show_slingshot
    export SLINGSHOT_VNIS=5
    export HOST_SETTINGS="SLINGSHOT_VNIS=5 LD_LIBRARY_PATH=$PWD REAL_LIBFABRIC=$REAL_LIBFABRIC"
    run -0 --separate-stderr on_systems debian13a,debian12b push --json --interface lo --schedule chain file copy
    assert_equal "$(field '.hosts[].transport' | xargs)" 'fabric:cxi fabric:cxi'
    assert_copies_everywhere file copy
}

@test "with libfabric 2.x, a killed agent costs only its host" {
    mkfifo feed
    relaycp push --local hosts -w debian13a,debian13b,debian13c --agent agent --transport fabric --schedule chain \
        - copy <feed >out 2>&1 3>&- &
    job=$!
    exec 4>feed
    head -c 4M file >&4
    await_blocks debian13{a,b,c}
    kill -KILL "$(grep -lzx "HOME=$PWD/hosts/debian13b" /proc/[0-9]*/environ | cut -d/ -f3 | head -n 1)"
    tail -c 4M file >&4
    exec 4>&-
    await_job
    assert_failure 1
    for host in debian13a debian13c; do cmp file "hosts/$host/copy"; done
}

@test "an end of 1.17 whose messages would crash 2.x is refused" {
    FI_OFI_RXM_ENABLE_DYN_RBUF=1 run -1 on_systems debian13a push --transport fabric --timeout 5 file copy
    assert_line --regexp '^failed +debian13a .* set FI_OFI_RXM_ENABLE_DYN_RBUF=0 at both'
}

@test "ranks on 1.17 and 2.x name the variable that they need, and meet with it" {
    cp "$BUILD/tests/scenarios" .
    RELAYCP_LOG=warn RELAYCP_TIMEOUT=15 run -1 on_systems debian12a,debian13b run --transport fabric -- "$PWD/scenarios" order
    assert_line --regexp 'cannot reach rank .* set FI_OFI_RXM_ENABLE_DYN_RBUF=0 at both'
    on_systems debian12a,debian13b run --transport fabric -- env FI_OFI_RXM_ENABLE_DYN_RBUF=0 \
        "$PWD/scenarios" order slots broadcasts signals environment
}

@test "they meet on Soft-RoCE, and so do all four rdma-core" {
    old=${XDG_CACHE_HOME:-$HOME/.cache}/relaycp-tests/rdma-core-28
    [[ -e $old/lib/libnl-3.so.200 ]] || micromamba create -q -y -p "$old" --override-channels -c conda-forge rdma-core=28.9 libnl
    cd "$PROJECT"
    run tests/tools/rdma-vm --timeout 1500 -- env BUILD="$BUILD" BATS_LIB_PATH="$BATS_LIB_PATH" RDMA_CORE_28="$old/lib" \
        OLD_GLIBC="$(tests/tools/system-root glibc2.17)/lib64" \
        ROOT_debian11="$ROOT_debian11" ROOT_debian13="$ROOT_debian13" "$BATS_ROOT/bin/bats" --tap --print-output-on-failure tests/systems/in_vm/rdma.bats
    assert_success
    assert_line 1..4
}
