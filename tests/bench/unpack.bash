# Unpacking an archive of many small files.
# shellcheck shell=bash disable=SC2154,SC2016

# unpack_with COMMAND: it must unpack /mnt/data.tar into the folder $place, which is not flushed.
unpack_with() {
    on_head sh -c 'rm -rf "$1" && mkdir -p "$1/n1" && sync -f "$1"' - "$place"
    seconds on_head sh -c "$1"
    on_head diff -rq data "$place/n1/data" >&2 || die "the unpacked copy is wrong"
}

# The host is on the launcher's machine, so that neither a login nor a link is in the figure.
cluster 1 none
"$lab" root head mount -t tmpfs -o nr_inodes=0,mode=1777 unpack /mnt
small_files data 50000 4096
on_head tar cf /mnt/data.tar data
heading "An archive of 50,000 files of 4 KiB, in times of tar -x"
disk=$(on_head mktemp -d -p /var/tmp)
for place in /mnt/unpacked "$disk/unpacked"; do
    tar=$(best unpack_with "tar xf /mnt/data.tar -C $place/n1")
    time=$(best unpack_with "./relaycp push -q --no-sync --local $place -w n1 --extract /mnt/data.tar .")
    kind=$(on_head findmnt -no FSTYPE -T "$place" | tail -n 1)
    row "--extract on $kind" "$(calc "$time / $tar")" - "$time s against $tar s"
    time=$(best unpack_with "./relaycp push -q --no-sync --local $place -w n1 --extract - . </mnt/data.tar")
    row "  as a stream" "$(calc "$time / $tar")" - "$time s"
done
rm -rf "$disk"
