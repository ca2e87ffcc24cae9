# Standard input, pipes and compression.
# shellcheck shell=bash disable=SC2154,SC2016

# stream ARGUMENTS: they must leave a copy of model.bin on every node.
stream() {
    seconds on_head sh -c "cat model.bin | ./relaycp $1"
    compare model.bin
}

# Lines of a web server's log: fields of low and of high entropy.
log_file() {
    awk -v size="$(($2 * MIB))" 'BEGIN {
        srand(1)
        split("GET GET GET POST PUT", verb); split("200 200 200 200 304 404 500", code)
        split("users orders items search login health", path)
        for (time = 0; written < size; written += length(line) + 1) {
            time += rand() / 50
            line = sprintf("2024-03-01T%02d:%02d:%06.3fZ INFO 192.0.2.%d \"%s /api/v1/%s/%d HTTP/1.1\" %s %d %.1fms id=%08x",
                time / 3600, time / 60 % 60, time % 60, rand() * 256, verb[1 + int(rand() * 5)],
                path[1 + int(rand() * 6)], rand() * 100000, code[1 + int(rand() * 7)], rand() * 9000,
                rand() * 300, rand() * 2147483647)
            print line
        }
    }' >"$(srv head)/$1"
}

stream_memory() {
    local arguments
    for arguments in "push - /srv/model.bin" "pipe -- dd of=/srv/model.bin bs=1M status=none"; do
        wipe
        row "${arguments%% *}: peak memory, MiB" \
            "$(peak_mib "cat model.bin | \$measured ${arguments%% *} -e ./timed-ssh -q -w '$hosts' ${arguments#* }")" 64
        compare model.bin
    done
}

cluster 16 200mbit
random_file model.bin 128
log_file server.log 128
copy=$(best one_copy model.bin)
heading "A 128 MiB stream to 16 nodes; one copy is $copy s"
time=$(best stream "push -q -w '$hosts' - /srv/model.bin")
row "push -, in copies" "$(calc "$time / $copy")" 1.15 "$time s"
time=$(best stream "pipe -q -w '$hosts' -- dd of=/srv/model.bin bs=1M status=none")
row "pipe, in copies" "$(calc "$time / $copy")" 1.15 "$time s"
stream_memory

heading "-z, as a share of the time without it"
for file in server.log:0.5 model.bin:1.05; do
    plain=$(best push "${file%:*}")
    time=$(best push "${file%:*}" -z)
    row "128 MiB of $([[ $file == server* ]] && echo logs || echo random bytes)" \
        "$(calc "$time / $plain")" "${file#*:}" "$time s against $plain s"
done

cluster 4 none
random_file model.bin 1280
heading "A 1280 MiB stream to 4 nodes, links unlimited"
stream_memory
