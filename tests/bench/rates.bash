# One push at several link rates, to show where the processors take over from the links as the limit.
# shellcheck shell=bash disable=SC2154

heading "A file to 4 nodes, in copies"
for point in 200mbit:128 1gbit:512 2500mbit:1024 10gbit:1024; do
    cluster 4 "${point%:*}"
    random_file model.bin "${point#*:}"
    copy=$(best one_copy model.bin)
    time=$(best push model.bin)
    row "${point#*:} MiB at ${point%:*}" "$(calc "$time / $copy")" - "$time s against $copy s"
done
