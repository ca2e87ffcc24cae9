# relaycp_broadcast beside Open MPI's MPI_Bcast, which encrypts nothing, on unlimited links.
# shellcheck shell=bash disable=SC2154

# ours HOSTS RANKS_ON_EACH KIB [OPTION...]
ours() { on_head ./relaycp run -q -w "node[1-$1]" --per-host "$2" "${@:4}" --copy -- ./rounds "$3" | cut -d ' ' -f 2; }

# theirs HOSTS RANKS_ON_EACH KIB YIELDS: with more ranks than cores, MPI is far faster if it yields.
theirs() {
    local node
    for node in $("$lab" hosts); do cp "$programs/mpi_rounds" "$(srv "$node")"; done
    on_head mpirun --bind-to none --mca pml ob1 --mca btl vader,tcp,self --mca mpi_yield_when_idle "$4" \
        -H "$(seq -s , -f "node%g:$2" "$1")" /srv/mpi_rounds "$3"
}

# beside_mpi LABEL GOAL HOSTS RANKS_ON_EACH KIB [OPTION...]: they take turns, so that both meet the same noise.
beside_mpi() {
    local run our_times=() their_times=() our_best their_best
    for ((run = 0; run < RUNS; run++)); do
        our_times+=("$(ours "${@:3}")")
        their_times+=("$(theirs "${@:3:3}" 0)" "$(theirs "${@:3:3}" 1)")
    done
    our_best=$(printf '%s\n' "${our_times[@]}" | least) their_best=$(printf '%s\n' "${their_times[@]}" | least)
    row "$1" "$(calc "$our_best / $their_best")" "$2" "$our_best s, and MPI $their_best s"
}

cluster 4 none
cp "$programs/rounds" "$(srv head)"
heading "A broadcast from memory, in times of MPI_Bcast"
beside_mpi "512 MiB between 2 hosts" 1.5 2 1 $((512 * 1024))
beside_mpi "the same with no_encrypt" 1.1 2 1 $((512 * 1024)) --no-encrypt
beside_mpi "512 MiB among 4 ranks of one host" 1.0 1 4 $((512 * 1024))
RUNS=$((3 * RUNS)) beside_mpi "64 KiB among 4 hosts, with a barrier" 1.5 4 1 64
