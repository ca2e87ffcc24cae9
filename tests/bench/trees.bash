# Folders of many files.
# shellcheck shell=bash disable=SC2154,SC2016

send_tar() { on_head sh -c "tar c $1 | nc -N node1 9000" && wait; }

tar_chain() {
    local index relay
    for ((index = nodes; index >= 1; index--)); do
        relay="| tee >(nc -N node$((index + 1)) 9000)"
        ((index < nodes)) || relay=
        "$lab" run "node$index" bash -c "nc -l 9000 $relay | tar x" </dev/null &
        await_listener "node$index"
    done
    seconds send_tar "$1"
    compare "$1"
}

odd_entries() {
    on_head bash -ec 'cd "$1"; mkdir empty locked; echo a >locked/file; chmod 555 locked
        ln -s d0/f000 link; ln -s nowhere dangling; ln d0/f001 hard; mkfifo fifo
        setfattr -n user.colour -v blue d0/f002; setfacl -m u:1234:r d0/f003; setfacl -dm g:99:rx d1
        truncate -s 5G sparse; dd if=/dev/urandom of=sparse bs=1M count=1 seek=3000 conv=notrunc status=none' - "$1"
}

cluster 8 200mbit
small_files data 20000 4096
chain=$(best tar_chain data)
heading "20,000 files of 4 KiB to 8 nodes; a tar chain is $chain s"
time=$(best push data)
row "push, in tar chains" "$(calc "$time / $chain")" 1.25 "$time s"

wipe
odd_entries data
sent=$(sent_by_head on_head ./relaycp push -q -w "$hosts" data /srv/)
row "with odd entries and a 5 GiB sparse file: sent, in data" "$(calc "$sent / (20000 * 4096 + $MIB)")" 1.2
differences=0 largest=0
for node in $("$lab" hosts); do
    differences=$((differences + $(rsync -aHAXnci --delete --modify-window=-1 "$(srv head)/data" "$(srv "$node")" | wc -l)))
    largest=$(calc "($(stat -c %b "$(srv "$node")/data/sparse") / 2048 > $largest) ? $(stat -c %b "$(srv "$node")/data/sparse") / 2048 : $largest" 1)
done
row "  lines from rsync -aHAXnci, all nodes" "$differences" 0
row "  MiB that the sparse file takes (1 at the source)" "$largest" 2

# The lab's own /dev/shm would run out of inodes.
cluster 2 200mbit
for host in head node1 node2; do "$lab" root "$host" mount -t tmpfs -o nr_inodes=0,mode=1777 many /mnt; done
many_files() {
    on_head bash -ec 'rm -rf /mnt/many; for ((i = 0; i < $1 / 1000; i++)); do
        mkdir -p /mnt/many/d$i; head -c 100000 /dev/urandom | split -b 100 -a 3 -d - /mnt/many/d$i/f; done' - "$1"
}
forget_many() { for node in node1 node2; do "$lab" run "$node" rm -rf /mnt/many; done; }
push_many() {
    forget_many
    seconds on_head ./relaycp push -q -w "$hosts" /mnt/many /mnt/
}
digest_many() { "$lab" run "$1" tar -C /mnt --sort=name --owner=0 --group=0 -c many | xxh128sum; }

many_files 100000
tenth=$(best push_many)
many_files 1000000
heading "Files of 100 bytes to 2 nodes; 100,000 take $tenth s"
time=$(best push_many)
row "1,000,000, in times 100,000" "$(calc "$time / $tenth")" 12 "$time s"
forget_many
row "peak memory, MiB" "$(peak_mib "\$measured push -e ./timed-ssh -q -w '$hosts' /mnt/many /mnt/")" 256
[[ $(digest_many head) == "$(digest_many node2)" ]] || die "node2 has a wrong copy"
