# Jobs whose data starts on the hosts.
# shellcheck shell=bash disable=SC2154,SC2016

size=$((128 * MIB))
moved_by() { echo $(($("$lab" sent "$1") + $("$lab" received "$1"))); }
percent() { calc "100 * $1 / $size" 2; }
make_file() { "$lab" run "$1" sh -c "mkdir -p $(dirname "$2") && head -c $3 /dev/urandom >$2"; }

# measure PREPARE CHECK SUBCOMMAND ARGUMENT...: the quickest run's seconds, the bytes that head moved
# in it, and the most that a node sent.
measure() {
    local run node time head most sent
    local -A before
    for ((run = 0; run < RUNS; run++)); do
        "$1" >&2
        head=$(moved_by head) most=0
        for node in $("$lab" hosts); do before[$node]=$("$lab" sent "$node"); done
        time=$(seconds on_head ./relaycp "$3" -q -w "$hosts" "${@:4}")
        for node in $("$lab" hosts); do
            sent=$(($("$lab" sent "$node") - before[$node]))
            ((sent < most)) || most=$sent
        done
        echo "$time $(($(moved_by head) - head)) $most"
        "$2" >&2
    done | least
}

# all_equal PATH REFERENCE
all_equal() {
    local node
    for node in $("$lab" hosts); do diff -rq "$2" "$(srv "$node")/$1" || die "$node has a wrong copy"; done
}

cluster 8 200mbit
random_file model.bin 128
copy=$(best one_copy model.bin)
heading "8 nodes, 128 MiB; one copy is $copy s"

make_shards() {
    local node
    wipe
    rm -rf "$(srv head)"/{logs,expected}
    mkdir "$(srv head)/expected"
    for node in $("$lab" hosts); do
        make_file "$node" "step/$node" "$((size / 8))"
        cp "$(srv "$node")/step/$node" "$(srv head)/expected/"
    done
}
check_gather() { diff -r "$(srv head)"/{expected,logs} || die "the gathered files are wrong"; }
check_shards() { all_equal step "$(srv head)/expected"; }
read -r time _ _ < <(measure make_shards check_gather gather --merge /srv/step/ logs)
row "gather --merge, in copies; 1.111 fills the link to 90%" "$(calc "$time / $copy")" 1.111 "$time s"
check_folders() { for node in $("$lab" hosts); do cmp "$(srv head)"/{expected,"logs/$node"}"/$node"; done; }
read -r time _ _ < <(measure make_shards check_folders gather /srv/step/ logs)
row "gather, in copies" "$(calc "$time / $copy")" 1.111 "$time s"
read -r time _ most < <(measure make_shards check_shards allgather /srv/step)
row "allgather of 16 MiB from each, in copies" "$(calc "$time / $copy")" 1.15 "$time s"
row "  the most that a node sends, in payloads" "$(calc "$most / $size")" 1.1

damage() {
    "$lab" run node2 sh -c 'tail -c +1000001 step/node7 | head -c 1 | tr "\0-\377" "\1-\377\0" |
        dd of=step/node7 bs=1 seek=1000000 conv=notrunc status=none'
    rm "$(srv node4)/step/node1"
    rm -r "$(srv node6)/step"
}
read -r time head _ < <(measure damage check_shards repair /srv/step)
row "repair of a byte, a file and a host: head moves, in %" "$(percent "$head")" 1 "$time s"

check_model() { all_equal model.bin "$(srv head)/model.bin"; }
empty_first() { rm "$(srv node1)/model.bin"; }
wipe
push model.bin >/dev/null
read -r time head _ < <(measure empty_first check_model push model.bin /srv/)
row "refilling the first host: head moves, in %" "$(percent "$head")" 5 "$time s"

"$lab" shape head 5mbit
on_first() {
    wipe
    install -D -o 2000 -g 2000 "$(srv head)/model.bin" "$(srv node1)/from/model.bin"
}
read -r time head _ < <(measure on_first check_model push node1:/srv/from/model.bin /srv/)
row "push from node1, head at 5 Mbit/s, in copies" "$(calc "$time / $copy")" 1.2 "$time s"
row "  head moves, in %" "$(percent "$head")" 1

# Every host sees head's /srv, and writes into its own /tmp.
for node in $("$lab" hosts); do "$lab" share head "$node"; done
clear_copies() { for node in $("$lab" hosts); do "$lab" run "$node" rm -f /tmp/model.bin; done; }
check_copies() { for node in $("$lab" hosts); do "$lab" run "$node" cmp {/srv,/tmp}/model.bin; done; }
read -r time _ _ < <(measure clear_copies check_copies push --read-on-hosts /srv/model.bin /tmp/)
row "--read-on-hosts, head at 5 Mbit/s, in copies" "$(calc "$time / $copy")" 1.2 "$time s"

clear_copies
cat >"$(srv head)/traced-ssh" <<'END'
#!/bin/bash
command=${*: -1}
exec ssh "${@:1:$#-1}" "exec strace -ff -y -e trace=read,pread64 -o /tmp/trace ${command#exec }"
END
chmod 755 "$(srv head)/traced-ssh"
on_head ./relaycp push -q -w "$hosts" -e ./traced-ssh --read-on-hosts /srv/model.bin /tmp/
check_copies
read=$(for node in $("$lab" hosts); do "$lab" run "$node" sh -c 'cat /tmp/trace.*'; done |
    awk -F ' = ' '/^p?read(64)?\([0-9]+<[^>]*srv\/model.bin>/ { sum += $NF } END { print sum + 0 }')
((read > 0)) || die "strace saw no read of the source"
row "  all nodes together read, in payloads" "$(calc "$read / $size")" 1.1
