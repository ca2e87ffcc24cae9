# A list that alternates between two racks. The launcher is in the first.
# shellcheck shell=bash disable=SC2154

cluster 8 200mbit
"$lab" rack head a 200mbit
for number in {1..8}; do
    if ((number % 2)); then rack=a; else rack=b; fi
    "$lab" rack "node$number" "$rack" 200mbit
    echo "node$number rack=$rack"
done >"$(srv head)/racks"
random_file model.bin 64
copy=$(best one_copy model.bin)

# racks_row LABEL GOAL [OPTION...]
racks_row() {
    local time before after
    read -r before _ < <("$lab" uplink b)
    time=$(best push model.bin "${@:3}")
    read -r after _ < <("$lab" uplink b)
    row "$1" "$(calc "$time / $copy")" "$2" "$(calc "($after - $before) / (64 * $MIB * $RUNS)" 2) files entered rack b"
}

heading "64 MiB at 200 Mbit/s, with uplinks as fast; one copy is $copy s"
racks_row "8 hosts listed alternately from two racks, in copies" 1.25 -H racks
racks_row "the same as a tree" - -H racks --schedule tree
racks_row "the same list without racks" -
