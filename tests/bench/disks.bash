# Pushes from disk to disk, with nothing cached. It needs 7 GiB in /var/tmp, bindfs and strace.
# shellcheck shell=bash disable=SC2154

"$lab" down
folder=$(mktemp -d -p /var/tmp)
size=2048
mkdir "$folder/one" "$folder/eight"

noise() { openssl enc -aes-128-ctr -K "$(printf %032x "$1")" -iv "$(printf %032x 0)" -in <(head -c "$2" /dev/zero); }
ratio() { row "$1" "$(calc "$2 / $3")" "${4:--}" "$2 s against $3 s"; }

# best_here COMMAND...: as `best`, without a lab.
best_here() {
    local run
    for ((run = 0; run < RUNS; run++)); do
        "$@"
        echo
    done | least
}

# uncached COMMAND...: how long it takes once the large files have left the page cache.
uncached() {
    sync -f "$folder"
    find "$folder" -xdev -type f -size +1M -exec dd if={} iflag=nocache count=0 status=none \;
    seconds "$@"
}

copy_by_dd() {
    rm -rf "$folder/n1" "$folder/plain"
    uncached dd if="$folder/one/file" of="$folder/plain" bs=4M conv=fsync status=none
}

# disk_push FOLDER [OPTION...]
disk_push() {
    local file
    uncached "$relaycp" push -q --local "$folder" -w n1 "${@:2}" "$folder/$1/" copy
    for file in "$folder/$1"/*; do
        cmp "$file" "$folder/n1/copy/${file##*/}" >&2 || die "the copy is wrong"
    done
}

fresh_push() {
    rm -rf "$folder/n1" "$folder/plain"
    disk_push "$@"
}

# mend MIB: the copy differs from the source there.
mend() {
    echo damage | dd of="$folder/n1/copy/file" bs=1M seek="$1" conv=notrunc status=none
    disk_push one
}

# push_with_sums FOLDER TOOL
push_with_sums() {
    fresh_push "$1" --write-sums "$folder/$2"
    (cd "$folder/n1/copy" && "$2" --quiet -c "$folder/$2") >&2 || die "the sums are wrong"
}

# from_afar COMMAND...: runs it while `far` shows `near`, by a server whose reads and opens each
# wait 2 ms. It has many threads, as a real one has.
from_afar() {
    strace -f --seccomp-bpf -o /dev/null -e trace=pread64,openat -e inject=pread64,openat:delay_enter=2ms \
        bindfs -f --multithreaded "$folder/near" "$folder/far" >&2 &
    until mountpoint -q "$folder/far"; do sleep 0.02; done
    "$@"
    umount "$folder/far"
    wait $!
}

push_from_afar() {
    rm -rf "$folder/n1"
    from_afar seconds "$relaycp" push -q --local "$folder" -w n1 "$folder/far/$1/" copy
    diff -r "$folder/near/$1" "$folder/n1/copy" >&2 || die "the copy is wrong"
}

copy_from_afar() {
    rm -rf "$folder/plain"
    # shellcheck disable=SC2016
    from_afar seconds sh -c 'cp -r "$1" "$2" && sync -f "$2"' - "$folder/far/$1" "$folder/plain"
}

heading "$size MiB from disk to disk, in times of dd"
noise 0 $((size * MIB)) >"$folder/one/file"
# A virtual disk's speed drifts, so the two take turns.
turns=$(for ((run = 0; run < 2 * RUNS; run++)); do
    by_dd=$(copy_by_dd)
    fresh=$(fresh_push one)
    echo "$by_dd $fresh"
done)
by_dd=$(cut -d' ' -f1 <<<"$turns" | least)
fresh=$(cut -d' ' -f2 <<<"$turns" | least)
ratio "a new copy" "$fresh" "$by_dd" 1.0
ratio "an unchanged copy" "$(best_here disk_push one)" "$by_dd"
ratio "rebuilding a copy that differs at its start" "$(best_here mend 0)" "$by_dd"
ratio "and one that differs at its end" "$(best_here mend $((size - 1)))" "$by_dd"

heading "--write-sums, in times of a push without it"
ratio "XXH128 of that file" "$(best_here push_with_sums one xxh128sum)" "$fresh"
split -n 8 "$folder/one/file" "$folder/eight/"
rm -r "$folder/one"
ratio "SHA-256 of eight files" "$(best_here push_with_sums eight sha256sum)" "$(best_here fresh_push eight)"
rm -r "$folder/eight"

heading "from a server that answers in 2 ms, in times of cp"
mkdir -p "$folder"/{far,near/{large,small}}
noise 1 $((512 * MIB)) >"$folder/near/large/file"
noise 2 $((2000 * 4096)) | split -b 4096 -a 4 - "$folder/near/small/"
ratio "512 MiB" "$(best_here push_from_afar large)" "$(best_here copy_from_afar large)"
ratio "2,000 files of 4 KiB" "$(best_here push_from_afar small)" "$(best_here copy_from_afar small)"
rm -r "$folder"
