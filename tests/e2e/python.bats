#!/usr/bin/env bats
# The Python package, installed from its wheel. tests/python has the scenarios.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=large

load common
load ../stand_ins/cuda

# Debian's own, for which its numpy and mpi4py are.
SYSTEM_PYTHON=/usr/bin/python3

setup_file() {
    export VENV=$BATS_FILE_TMPDIR/venv PYTHONDONTWRITEBYTECODE=1 PYTHONWARNINGS=error OPENBLAS_NUM_THREADS=1
    "$SYSTEM_PYTHON" "$PROJECT/lib/python/build_backend.py" "$BUILD/wheel-parts" "$BATS_FILE_TMPDIR"
    "$SYSTEM_PYTHON" -m venv --system-site-packages "$VENV"
    PYTHONWARNINGS='' "$VENV/bin/pip" install -q --no-index "$BATS_FILE_TMPDIR"/relaycp-*.whl
    build_cuda_stand_in
}

# play HOSTS RANKS_ON_EACH SCENARIO...
play() { on "$1" run -q --per-host "$2" -- "$VENV/bin/python" "$PROJECT/tests/python/with_numpy.py" "${@:3}"; }

@test "arrays, buffers, bytes and dicts of tensors are broadcast, gathered and sent" {
    run -0 play 2 2 arrays other_holders plain_bytes tensors gathers messages threads
    assert_output ''
}

@test "ranks that disagree all get an error that names the rank and the cause, and can go on" {
    run -0 play 3 1 disagreements out_of_step
    assert_output ''
}

@test "a send that times out names the caller's tag" { RELAYCP_TIMEOUT=1 play 1 1 unreceived; }

@test "a killed rank costs only itself, and the others are warned" {
    run -1 play 2 2 killed
    assert_equal "$(grep -c ': complete$' <<<"$output")" 3
}

@test "Ctrl-C ends a wait, and the other ranks learn why" {
    run -0 play 3 1 interrupted
    assert_output 'n1: interrupted'
}

@test "Ctrl-C ends joining, in the first rank and in another" {
    for rank in 0 1; do
        run timeout --preserve-status -k 20 -s INT 1 "$VENV/bin/python" -c "
import relaycp
relaycp.join(rank=$rank, size=2, folder='meeting', interface='lo')"
        assert_failure 130
        assert_line KeyboardInterrupt
    done
}

@test "an array on a GPU comes by DLPack" {
    LD_LIBRARY_PATH=$CUDA_STAND_IN run -0 play 2 2 gpu
    assert_output ''
}

@test "ranks meet through mpi4py with no setting and no home, also some of them alone" {
    cat >meet.py <<'END'
import os
from mpi4py import MPI
import relaycp

del os.environ["HOME"]
with relaycp.join(interface="lo") as job, relaycp.join(MPI.COMM_WORLD.Split(job.rank % 2), interface="lo") as half:
    got = half.broadcast_bytes(bytes([job.rank]))
    os.write(1, f"{job.rank}/{job.size} {half.rank}/{half.size} {got[0]}\n".encode())
try:
    relaycp.join(MPI.COMM_WORLD.Split(MPI.UNDEFINED))
except relaycp.InvalidError as error:
    assert "not a member" in str(error)
else:
    raise AssertionError("a rank outside the group has joined")
END
    run -0 mpirun --allow-run-as-root --oversubscribe --mca btl self,vader -n 4 "$VENV/bin/python" meet.py
    assert_equal "$(sort <<<"$output" | xargs)" '0/4 0/2 0 1/4 0/2 1 2/4 1/2 0 3/4 1/2 1'
}

@test "it never joins without a secret" {
    RANK=0 WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=1 run -1 "$VENV/bin/python" -c 'import relaycp; relaycp.join()'
    assert_output --regexp 'InvalidError: the job has no secret'
}

@test "the processes of a torchrun that relaycp run has started do not each form a job alone" {
    joining=(env TORCHELASTIC_RUN_ID=none "$VENV/bin/python" -c 'import relaycp; relaycp.join()')
    run -1 on 1 run -- env WORLD_SIZE=2 "${joining[@]}"
    assert_output --partial 'initialise torch.distributed before you join'
    run -0 on 2 run -- "${joining[@]}"
}

@test "a script that never leaves the job leaves it at exit, and no rank is taken for dead" {
    run -0 on 2 run -q -- "$VENV/bin/python" -c '
import relaycp
job = relaycp.join()
job.barrier()
if job.rank == 0:
    try:
        job.receive_bytes(1)
    except relaycp.LostError as error:
        print(error, job.lost)'
    assert_output 'n1: rank 1 has left []'
}

@test "the wheel's command runs the example, and ignores no more signals than any other" {
    mkdir -p hosts/n1
    random_file hosts/n1/model 5000001
    PATH=$VENV/bin:$PATH run -0 "$VENV/bin/relaycp" run -q --local hosts -w 'n[1-3]' --env PATH --copy -- \
        "$PROJECT/docs/examples/broadcast.py" model
    sum=$(sha256sum <hosts/n1/model)
    assert_equal "$(sort <<<"$output")" "$(printf "n%d: ${sum%% *}\n" 1 2 3)"
    ignored() { "$1" run -q --local hosts -w n1 -- grep SigIgn /proc/self/status; }
    assert_equal "$(ignored "$VENV/bin/relaycp")" "$(ignored relaycp)"
}

@test "the package has the library's version, its types, and no use for pickle" {
    assert_equal "relaycp $("$VENV/bin/python" -c 'import relaycp; print(relaycp.__version__)')" "$(relaycp --version | sed -n 1p)"
    run -0 "$VENV/bin/python" -c 'import relaycp, sys; print(*sys.modules, *relaycp.__path__, sep="\n")'
    refute_line --regexp '^_?(pickle|numpy|torch)$'
    [[ -e ${lines[-1]}/py.typed ]]
}

# bats test_tags=slow
@test "pip installs it from a git URL as an ordinary user, with and without build isolation" {
    mkdir source
    git -C "$PROJECT" ls-files -z --cached --others --exclude-standard | tar -C "$PROJECT" --null -T - -c | tar -C source -x
    become_user
    as_user() { "${AS[@]}" env -i HOME="$PWD" PATH=/usr/bin:/bin "$@"; }
    as_user sh -ec 'cd source; git init -q; git add .; git -c user.name=test -c user.email=test@localhost commit -qm all'
    for option in --no-deps --no-build-isolation; do
        as_user "$SYSTEM_PYTHON" -m venv "./$option"
        as_user "./$option/bin/pip" install -q --no-index "$option" "git+file://$PWD/source#subdirectory=lib/python"
    done
    rm -rf source
    for option in --no-deps --no-build-isolation; do
        run -0 as_user "./$option/bin/relaycp" run -q --local hosts -w 'n[1-2]' -- "$PWD/$option/bin/python" -c '
import relaycp
with relaycp.join() as job:
    print(job.broadcast_bytes(b"hello"))'
        assert_line "n2: b'hello'"
    done
}
