# The simulator, at a scale that no lab has.
# shellcheck shell=bash disable=SC2154

heading "16 GiB at 100 Gbit/s and 5 us, simulated"
for ranks in 256 4096; do
    read -r time schedule block _ events how < <("$programs/simulated" "$ranks" 100 5 16384)
    row "$ranks ranks, in copies" "$time" 1.05 "$schedule ${block}K, $events messages a host; $how"
done
