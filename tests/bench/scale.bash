# Many hosts, and many bytes.
# shellcheck shell=bash disable=SC2154

first_use() {
    on_head ./relaycp clean -q -w "$hosts"
    push model.bin
}

cluster 64 50mbit
for node in $("$lab" hosts); do rm "$(srv "$node")/../home/lab/.ssh/id_ed25519"; done
random_file model.bin 32
copy=$(best one_copy model.bin)
heading "32 MiB to 64 nodes at 50 Mbit/s; one copy is $copy s"
logins=$(best seconds on_head pdsh -R ssh -f 64 -w "$hosts" true)
row "pdsh true, in copies" "$(calc "$logins / $copy")" - "$logins s"
time=$(best push model.bin)
row "push, in copies" "$(calc "$time / $copy")" 1.40 "$time s"
time=$(best first_use)
row "with no agent cached" "$(calc "$time / $copy")" 2.0 "$time s"
head -c 1024 /dev/urandom >"$(srv head)/small"
time=$(best push small)
row "1 KiB, in times of pdsh true" "$(calc "$time / $logins")" 1.3 "$time s"

# Prints the seconds, and the largest process's KiB.
push_locally() {
    local index
    on_head /usr/bin/time -f '%e %M' ./relaycp push -q --local /srv/hosts -w "n[1-$1]" model.bin copy 2>&1
    for ((index = 1; index <= $1; index++)); do cmp "$(srv head)/"{model.bin,hosts/n$index/copy} || die "n$index is wrong"; done
    rm -r "$(srv head)/hosts"
}

cluster 1 none
random_file model.bin 1
read -r few _ < <(best push_locally 100)
read -r many memory < <(best push_locally 1000)
heading "1 MiB to local hosts; 100 take $few s"
row "1,000, in times of 100" "$(calc "$many / $few")" 12 "$many s"
row "peak memory, MiB" "$(calc "$memory / 1024" 1)" 128

cluster 8 200mbit
random_file model.bin 1280
copy=$(RUNS=1 best one_copy model.bin)
heading "1280 MiB to 8 nodes at 200 Mbit/s, one run; one copy is $copy s"
time=$(RUNS=1 best push model.bin)
row "push, in copies" "$(calc "$time / $copy")" 1.03 "$time s"
