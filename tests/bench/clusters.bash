# Firewalls, a launcher outside, a limit on sending, and Slurm.
# shellcheck shell=bash disable=SC2154,SC2016

cluster 16 200mbit
random_file model.bin 128
copy=$(best one_copy model.bin)
clean=$(best push model.bin)
heading "128 MiB to 16 nodes at 200 Mbit/s; one copy is $copy s, a clean push $clean s"
"$lab" firewall node8
row "one host accepts only ssh, in clean pushes" "$(calc "$(best push model.bin) / $clean")" 1.25
"$lab" mend node8

wipe
time=$(push model.bin --bwlimit 16M)
row "--bwlimit 16M, distance from that rate" "$(calc "sqrt((128 / $time / 16 - 1) ^ 2)")" 0.10

for node in $("$lab" hosts); do mv "$(srv "$node")"/../home/lab/.ssh/authorized_keys{,.off}; done
"$tests/tools/lab-slurm"
in_job() {
    on_head salloc -Q -N16 bash -c 'start=$EPOCHREALTIME; "$@" && awk "BEGIN { print $EPOCHREALTIME - $start }"' - "$@"
    compare model.bin
}
row "under Slurm with no ssh, in copies" "$(calc "$(best in_job ./relaycp push -q model.bin /srv/) / $copy")" 1.25
for node in $("$lab" hosts); do mv "$(srv "$node")"/../home/lab/.ssh/authorized_keys{.off,}; done

"$lab" link head wan 198.19.0.1/24 200mbit
"$lab" link node16 wan 198.19.0.2/24
"$lab" firewall node16
"$lab" cut head
printf 'Host node*\n ProxyJump 198.19.0.2\n' >"$(srv head)/../home/lab/.ssh/config"
wipe
time=$(seconds on_head ./relaycp push -q -w 'node[1-15]' model.bin /srv/)
compare model.bin node{1..15}
row "from behind a jump host: sent by head, in files" "$(calc "$("$lab" sent head wan) / (128 * $MIB)")" 1.15 "$time s"
