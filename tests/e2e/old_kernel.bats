#!/usr/bin/env bats
# Linux 3.10, for which old_kernel.c stands in. Launcher and hosts both run under its filter.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common
load library

setup_file() {
    ${CC:-cc} -D_GNU_SOURCE -o "$BATS_FILE_TMPDIR/old_kernel" "$BATS_TEST_DIRNAME/old_kernel.c"
}

setup() {
    enter_work_folder
    cp "$BATS_FILE_TMPDIR/old_kernel" "$WORK/bin/"
    AS=(old_kernel)
    mkdir -p tree/sub
    random_file tree/large $((3 * MIB))
    for index in {1..20}; do echo "$index" >"tree/sub/$index"; done
    ln -s sub/1 tree/link
}

@test "a file, a tree, an archive and a stream arrive, and nothing is left in TMPDIR" {
    mkdir tmp
    export TMPDIR=$PWD/tmp
    on 3 push --transport tcp tree/large file
    assert_copies 3 tree/large file
    on 3 push tree/ dest
    assert_same_tree tree hosts/n3/dest
    flip_byte hosts/n2/dest/large 5
    run -3 on 3 verify tree/ dest
    on 3 push tree/ dest
    assert_same_tree tree hosts/n2/dest
    tar cz tree | on 2 push --extract - unpacked
    diff -r tree hosts/n2/unpacked/tree
    on 3 pipe -- sh -c 'cat >copy' <tree/large
    assert_copies 3 tree/large copy
    assert_nothing_hidden hosts tmp
}

@test "--atomic takes two renames and says so, also where new calls are forbidden" {
    for filter in '' --container; do
        rm -rf hosts
        mkdir -p hosts/n1/dest/sub
        echo old | tee hosts/n1/dest/{large,sub/extra}
        # shellcheck disable=SC2206
        AS=(old_kernel $filter)
        run -0 on 1 push --atomic tree/ dest
        assert_output --partial 'the switch took two renames'
        rm hosts/n1/dest/sub/extra
        diff -r tree hosts/n1/dest
        assert_nothing_hidden
    done
}

@test "hosts that share DEST write it once" {
    mkdir -p hosts/n{1,2} shared
    for filter in '' --container; do
        rm -rf shared/dest
        cat >agent <<END
#!/bin/sh
case \$HOME in
*/n1) export PAUSE_AT=finish PAUSE_FILE=$WORK/paused ;;
*) until [ -e $WORK/paused ]; do sleep 0.01; done ;;
esac
exec old_kernel $filter "$BUILD/tests/faulty-relaycp" "\$@"
END
        chmod +x agent
        rm -f out
        start_on 2 push -v --agent ./agent tree/ "$PWD/shared/dest"
        eventually grep -qs 'n2: shares DEST with n1' out
        resume_job
        assert_success
        assert_same_tree tree shared/dest
    done
}

@test "a job keeps another out, and the lock of a killed one is taken over" {
    wrap_host n1 old_kernel
    start_fed 1 push --agent ./agent --block-size 64K - copy
    cat tree/large >&4
    await_blocks n1
    run -1 on 1 push tree/sub/1 copy
    assert_output --regexp "another push is writing there: .*process $job$"
    kill -KILL "$(agent_of n1)"
    exec 4>&-
    await_job
    on 1 push tree/sub/1 copy
    assert_copies 1 tree/sub/1 copy
    assert_nothing_hidden
}

# That happens where one host exports its disk to another.
@test "jobs on an old and a new kernel keep each other out of one folder" {
    for kernels in old_kernel/env env/old_kernel; do
        rm -rf hosts
        wrap_host n1 "${kernels%/*}"
        start_fed 1 push --agent ./agent --block-size 64K - copy
        cat tree/large >&4
        await_blocks n1
        AS=("${kernels#*/}")
        run -1 on 1 push tree/sub/1 copy
        assert_output --partial 'another push is writing there'
        exec 4>&-
        await_job
        assert_success
        assert_copies 1 tree/large copy
    done
}

@test "--delete leaves mount points alone, also those of the same disk" {
    require_root
    mkdir -p hosts/n1/dest/{bound,closed,other,plain} precious secret
    echo kept | tee precious/file secret/file hosts/n1/dest/{plain/file,bound-file}
    become_user
    AS=(old_kernel "${AS[@]}")
    chmod 0 secret
    mount --bind precious hosts/n1/dest/bound
    mount --bind secret hosts/n1/dest/closed
    mount -t tmpfs other hosts/n1/dest/other
    echo kept >hosts/n1/dest/other/file
    mount --bind hosts/n1/dest/other/file hosts/n1/dest/bound-file
    run -0 on 1 push --delete tree/ dest
    assert_output --partial 'a mount point, which --delete leaves alone'
    assert_equal "$(cat {precious,secret}/file hosts/n1/dest/{other/file,bound-file} | xargs)" 'kept kept kept kept'
    assert [ ! -e hosts/n1/dest/plain ]
}

@test "a folder that cannot be read is still flushed" {
    mkdir -p hosts/n1/box
    become_user
    chmod 300 hosts/n1/box
    wrap_host n1 "old_kernel strace -f -o $PWD/trace -e trace=renameat,sync -e inject=sync:retval=0"
    on 1 push --agent ./agent tree/large box/
    assert_copies 1 tree/large box/large
    assert_regex "$(<trace)" '"large"\) += 0.* sync\(\)'
}

@test "the library works, and a program that is sent runs, also if /dev/shm forbids that" {
    play 3 --transport tcp -- order allgather groups broadcasts
    cp /bin/echo program
    run -0 on 2 run -q --copy -- ./program hello
    assert_line 'n2: hello'

    require_root
    AS=(unshare --mount sh -c 'mount -t tmpfs -o noexec shm /dev/shm && exec old_kernel "$@"' -)
    run -0 on 2 run -q --copy -- ./program hello
    assert_line 'n2: hello'
}
