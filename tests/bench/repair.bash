# Verifying, and sending only what differs.
# shellcheck shell=bash disable=SC2154,SC2016

# share LABEL GOAL BYTES COMMAND...
share() { row "$1" "$(calc "100 * $(sent_by_head "${@:4}") / $3" 2)" "$2"; }

verify() { on_head ./relaycp verify -q -w "$hosts" "$1" /srv/; }

verify_and_mend() {
    local found
    found=$(verify model.bin) && die "verify missed the flipped byte"
    [[ $found == 'differs node5  model.bin: changed in bytes '* && $found != *$'\n'* ]] || die "verify said: $found"
    push model.bin
}

kill_at_60_percent() {
    local start
    start=$("$lab" received node1)
    on_head sh -c "echo \$\$ >pid; exec ./relaycp push -q -w '$hosts' model.bin /srv/" &
    until (($("$lab" received node1) - start >= size * 6 / 10)); do sleep 0.01; done
    on_head sh -c 'kill -KILL "$(cat pid)"'
    wait
}

cluster 8 200mbit
random_file model.bin 128
size=$((128 * MIB))
push model.bin >/dev/null
heading "8 nodes, 128 MiB: sent by head, in % of the payload"
share "verify" 2 "$size" verify model.bin
share "the same push again" 2 "$size" push model.bin
dd if=/dev/urandom of="$(srv head)/model.bin" bs=1M count=1 seek=50000001 oflag=seek_bytes conv=notrunc status=none
share "1 MiB changed at the source" 5 "$size" push model.bin
head -c 70000001 "$(srv head)/model.bin" | tail -c 1 | tr '\0-\377' '\1-\377\0' |
    dd of="$(srv node5)/model.bin" bs=1 seek=70000000 conv=notrunc status=none
touch -r "$(srv head)/model.bin" "$(srv node5)/model.bin"
share "one byte changed on one node: verify, then push" 5 "$size" verify_and_mend
wipe
kill_at_60_percent 2>/dev/null
share "launcher killed at 60%, then run again" 55 "$size" push model.bin

small_files data 20000 4096
push data >/dev/null
# The walk follows the folder's own order, so one new name may come first or last. Add both.
on_head sh -c 'head -c 3000 /dev/urandom | tee data/0-new >data/d0/0-new'
share "new files at the front of 20,000 small ones" 10 "$((20000 * 4096))" push data

cluster 4 none
random_file model.bin 1024
push model.bin >/dev/null
# Unlike `best`, this keeps the copies.
fastest() { for ((run = 0; run < RUNS; run++)); do seconds "$@" 2>/dev/null && echo; done | sort -g | awk 'NR == 1'; }
pdsh=$(fastest on_head pdsh -S -R ssh -w "head,$hosts" xxh128sum /srv/model.bin)
heading "1 GiB on head and 4 nodes; pdsh xxh128sum is $pdsh s"
time=$(fastest verify model.bin)
row "verify, in times that" "$(calc "$time / $pdsh")" 1.2 "$time s"
