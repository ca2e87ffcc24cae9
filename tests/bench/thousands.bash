# The simulator, at a scale that no lab has.
# shellcheck shell=bash disable=SC2154

heading "16 GiB at 100 Gbit/s and 5 us, simulated"
for ranks in 256 4096; do
    read -r time schedule block _ events how < <("$programs/simulated" "$ranks" 100 5 16384)
    row "$ranks ranks, in copies" "$time" 1.05 "$schedule ${block}K, $events messages a host; $how"
done

heading "Long links to 8 hosts, simulated: the share of the link that is unused"
for point in '100 2 65536' '10 40 32768'; do
    read -r gigabits round_trip size <<<"$point"
    read -r time schedule block window _ < <("$programs/simulated" 9 "$gigabits" $((round_trip * 500)) "$size")
    row "$((size / 1024)) GiB at $gigabits Gbit/s with a round trip of $round_trip ms" "$(calc "1 - 1 / $time")" 0.10 \
        "$schedule ${block}K, a window of $window"
done
