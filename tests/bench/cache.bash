# What a push to a disk leaves in the page cache. It needs room for half the memory in /var/tmp.
# shellcheck shell=bash disable=SC2154

"$lab" down
folder=$(mktemp -d -p /var/tmp)
size=$(awk '/^MemTotal/ { print int($2 / 4 / 1024) }' /proc/meminfo)
cached() { calc "$(fincore -bno RES "$1") / ($size * $MIB)"; }

openssl enc -aes-128-ctr -K 00 -iv 00 </dev/zero 2>/dev/null | dd of="$folder/large" bs=1M count="$size" iflag=fullblock oflag=direct status=none || true
heading "$size MiB, a quarter of the memory, from disk to disk"
time=$(seconds "$relaycp" push -q --local "$folder" -w n1 "$folder/large" copy)
row "share of the source that is cached afterwards" "$(cached "$folder/large")" 0.55 "$time s"
row "of the copy" "$(cached "$folder/n1/copy")" 0.55
cmp "$folder/large" "$folder/n1/copy"
rm "$folder/n1/copy"
time=$(seconds dd if="$folder/large" of="$folder/plain" bs=1M conv=fsync status=none)
row "of a copy by dd" "$(cached "$folder/plain")" - "$time s"
rm -r "$folder"
