# One large file.
# shellcheck shell=bash disable=SC2154,SC2016

cluster 16 200mbit
random_file model.bin 128
copy=$(best one_copy model.bin)
heading "128 MiB to 16 nodes at 200 Mbit/s; one copy is $copy s"
for schedule in chain tree binomial; do
    time=$(best push model.bin --schedule "$schedule")
    row "$schedule, in copies" "$(calc "$time / $copy")" 1.35 "$time s"
done
wipe
row "sent by head, in files" "$(calc "$(sent_by_head push model.bin) / (128 * $MIB)")" 1.10
wipe
row "peak memory, MiB" "$(peak_mib "\$measured push -e ./timed-ssh -q -w '$hosts' model.bin /srv/")" 64

cluster 4 none
random_file model.bin 1280
row "peak memory, MiB: 1280 MiB to 4 nodes, links unlimited" \
    "$(peak_mib "\$measured push -e ./timed-ssh -q -w '$hosts' model.bin /srv/")" 64
compare model.bin
