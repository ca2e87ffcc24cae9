# The choices of auto, against forced ones.
# shellcheck shell=bash disable=SC2154,SC2034

forced=('chain 32' 'chain 128' 'chain 512' 'tree 32' 'tree 128' 'binomial 32' 'binomial 128')

push_with() { push model.bin --schedule "$1" --block-size "${2}K"; }

# One run of each finds the two best forced settings. Those and auto then take turns, five times,
# so that neither the number of tries nor a drift in the machine's speed favours one of them.
cluster 16 200mbit
heading "auto at 200 Mbit/s, in times of the best forced setting"
for point in '4 1' '4 32' '16 1' '16 8' '16 32'; do
    read -r nodes size <<<"$point"
    hosts="node[1-$nodes]"
    random_file model.bin "$size"
    # shellcheck disable=SC2086
    finalists=$(for setting in "${forced[@]}"; do echo "$(RUNS=1 best push_with $setting) $setting"; done |
        sort -g | awk 'NR <= 2 { print $2 ":" $3 }')
    results=$(for _ in {1..5}; do
        echo "$(RUNS=1 best push model.bin) auto"
        for setting in $finalists; do echo "$(RUNS=1 best push_with "${setting%:*}" "${setting#*:}") $setting"; done
    done | sort -g)
    read -r time _ < <(grep auto <<<"$results")
    read -r least setting < <(grep -v auto <<<"$results")
    row "$size MiB to $nodes nodes" "$(calc "$time / $least")" 1.05 "$time s; best: ${setting/:/ }K"
done
"$lab" down

heading "auto in the simulator, likewise"
for point in '17 1 2 16' '65 1 500 32' '17 10 500 64' '17 100 5 256' '65 100 5 32' '33 400 2 128' '33 1 20000 64'; do
    read -ra words <<<"$point"
    read -r time schedule block _ < <("$programs/simulated" "${words[@]}")
    results=$(for setting in "${forced[@]}"; do
        # shellcheck disable=SC2086
        "$programs/simulated" "${words[@]}" $setting
    done | sort -g)
    read -r least _ <<<"$results"
    row "$(printf '%s ranks, %s Gbit/s, %s us, %s MiB' "${words[@]}")" "$(calc "$time / $least")" 1.05 \
        "$schedule ${block}K: $time copies"
done
