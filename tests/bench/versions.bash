# What a new version of data costs, where the hosts have an older one.
# shellcheck shell=bash disable=SC2154,SC2016

size=$((128 * MIB))
here() { (cd "$(srv head)" && "$@" && chown -hR 2000:2000 .); }
percent() { calc "100 * $1 / ${2:-$size}" 2; }

# lay FOLDER PATH [NODE]: empties the nodes, and gives head's folder to all but that one, as PATH.
lay() {
    local node
    wipe
    for node in $("$lab" hosts); do [[ $node == "${3:-}" ]] || cp -a "$(srv head)/$1" "$(srv "$node")/$2"; done
}

# measure LAY EXPECTED PATH ARGUMENT...: lays the old version, pushes, and compares each PATH with
# head's folder EXPECTED. Prints the quickest run's seconds, the most that head sent in any run, and
# the most that a node with the old version received, leaving out the one that sent the most.
measure() {
    local run node time head
    local -A received sent
    for ((run = 0; run < RUNS; run++)); do
        # shellcheck disable=SC2086
        lay $1
        head=$("$lab" sent head)
        for node in $("$lab" hosts); do received[$node]=$("$lab" received "$node") sent[$node]=$("$lab" sent "$node"); done
        time=$(seconds on_head ./relaycp push -q -w "$hosts" "${@:4}")
        echo -n "$time $(($("$lab" sent head) - head)) "
        for node in $("$lab" hosts); do
            [[ $1 == *" $node" ]] ||
                echo "$(($("$lab" sent "$node") - sent[$node])) $(($("$lab" received "$node") - received[$node]))"
        done | sort -n | head -n -1 | cut -d ' ' -f 2 | sort -n | tail -n 1
        for node in $("$lab" hosts); do
            [[ -z $(rsync -acni --delete "$(srv head)/$2/" "$(srv "$node")/$3/") ]] || die "$node has a wrong copy"
        done
    done | awk 'NR == 1 || $1 < time { time = $1 } $2 > head { head = $2 } $3 > most { most = $3 }
        END { print time, head, most }'
}

cluster 8 200mbit
heading "8 nodes, 128 MiB in eight shards: what head sends, in % of the payload"
here mkdir -p old/{a,b} trained/{a,b} fresh/{a,b}
for shard in {a,b}/{1..4}; do
    random_file "old/$shard" 16
    random_file "fresh/$shard" 16
    here "$tests/tools/perturb" 1 {old,trained}/"$shard"
done

here cp -a old same
result=$(measure 'old old' same same --link-dest ../old same/ /srv/same)
read -r time head _ <<<"$result"
row "an identical folder, with --link-dest" "$(percent "$head")" 0.5 "$time s"

here cp -r old two
here cp fresh/a/{1,2} two/a/
result=$(measure 'old old' two two --copy-dest ../old two/ /srv/two)
read -r time head _ <<<"$result"
row "two shards changed, with --copy-dest" "$(percent "$head")" 27 "$time s"

here mv same/a same/renamed
result=$(measure 'old model' same model --delete same/ /srv/model)
read -r time head _ <<<"$result"
row "a subfolder renamed, with --delete" "$(percent "$head")" 1 "$time s"

result=$(measure 'old model' trained model trained/ /srv/model)
read -r plain _ _ <<<"$result"
result=$(measure 'old model' trained model --delta-from old trained/ /srv/model)
read -r time head _ <<<"$result"
row "1% of the values changed, with --delta-from" "$(percent "$head")" 6
row "  its time, in times of a plain push" "$(calc "$time / $plain")" 0.333 "$time s against $plain s"
for node in node1 node4 node8; do
    result=$(measure "old model $node" trained model --delta-from old trained/ /srv/model)
    read -r time head most <<<"$result"
    row "  when $node has no old version" "$(percent "$head")" 110 "$time s"
    row "    what others receive, unless they supply it" "$(percent "$most")" 6
done
result=$(measure 'old model' fresh model fresh/ /srv/model)
read -r plain _ _ <<<"$result"
result=$(measure 'old model' fresh model --delta-from old fresh/ /srv/model)
read -r time _ _ <<<"$result"
row "  when all has changed, in times of a plain push" "$(calc "$time / $plain")" 1.1 "$time s against $plain s"

# The layout of an OCI image: each layer is a file that is named by its hash.
add_layer() {
    head -c "$2" /dev/urandom >layer
    mv layer "$1/blobs/sha256/$(sha256sum <layer | cut -c -64)"
    find "$1/blobs" -type f >"$1/index.json"
}
here mkdir -p image/blobs/sha256
for bytes in 30000000 20000000 10000000; do here add_layer image "$bytes"; done
here cp -a image next
here add_layer next 200000
here tar -C next --format pax -cf next.tar .
result=$(measure 'image image' next image --extract next.tar /srv/image)
read -r time head _ <<<"$result"
row "an OCI tar of 60 MB with one new layer of 200 kB" "$(percent "$head" 60200000)" 5 "$time s"

wipe
rm -r "$(srv head)"/{old,same,two,trained,fresh,image,next,next.tar}
here truncate -s 2G disk.img
for part in {0..19}; do
    here dd if=/dev/urandom of=disk.img bs=1M seek=$((part * 100)) count=1 conv=notrunc status=none
done
for node in $("$lab" hosts); do "$lab" root "$node" mount -t tmpfs -o size=200M,mode=1777 small /mnt; done
head=$("$lab" sent head)
time=$(seconds on_head ./relaycp push -q -w "$hosts" --sparse --from 'cat disk.img' /mnt/disk.img)
row "a stream of 2 GiB with 20 MiB of data, with --sparse" "$(percent $(($("$lab" sent head) - head)) $((2048 * MIB)))" - "$time s"
for node in $("$lab" hosts); do "$lab" run "$node" cmp - /mnt/disk.img <"$(srv head)/disk.img" || die "$node has a wrong copy"; done
row "  MiB that it takes on a disk of 200" "$("$lab" run node8 du -m /mnt/disk.img | cut -f 1)" 200
