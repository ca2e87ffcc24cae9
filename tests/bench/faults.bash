# One bad host: the time until the healthy ones hold the file under its final name.
# shellcheck shell=bash disable=SC2154,SC2016

healthy=(node1 node2 node6 node7 node8)

no_fault() { :; }
crash_one() { "$lab" crash node4; }
crash_three() { for node in node3 node4 node5; do "$lab" crash "$node"; done; }
cut() { "$lab" cut node4; }
stop_agent() { "$lab" run node4 pkill -STOP -f ' agent$'; }
cut_and_mend() { "$lab" cut node4 && sleep 3 && "$lab" mend node4; }
slow_down() { "$lab" shape node4 20mbit; }
corrupt() { "$lab" corrupt node4; }
fill_disk() { "$lab" root node4 sh -c 'cat /dev/zero >/srv/filler 2>/dev/null || true'; }

repair_lab() {
    local node
    for node in node3 node4 node5; do
        "$lab" crash "$node"
        "$lab" boot "$node"
    done
    "$lab" mend node4
    "$lab" shape node4 200mbit
}

# healthy_time FAULT STATUSES [OPTION...]: the fault comes after a third of the transfer.
healthy_time() {
    local start received job node end status=0 survivors=("${healthy[@]}")
    [[ $1 == crash_three ]] || survivors+=(node3 node5)
    [[ $1 != fill_disk ]] || "$lab" root node4 mount -t tmpfs -o size=160M,mode=1777 small /srv
    received=$("$lab" received node4)
    start=$(now)
    on_head ./relaycp push -q -w "$hosts" --timeout 10 "${@:3}" model.bin /srv/ >/dev/null &
    job=$!
    until (($("$lab" received node4) - received >= 128 * MIB / 3)); do sleep 0.02; done
    "$1" &
    for node in "${survivors[@]}"; do
        end=$(srv "$node")/model.bin
        until [[ -e $end ]]; do
            kill -0 "$job" 2>/dev/null || [[ -e $end ]] || die "$node never got the file after $1"
            sleep 0.02
        done
    done
    calc "$(now) - $start"
    [[ $1 != slow_down ]] || "$lab" shape node4 200mbit
    wait "$job" || status=$?
    wait
    [[ $2 == *$status* ]] || die "exit status $status after $1"
    compare model.bin "${survivors[@]}"
    repair_lab
}

cluster 8 200mbit
random_file model.bin 128
for schedule in ${SCHEDULES:-auto}; do
    clean=$(best healthy_time no_fault 0 --schedule "$schedule")
    heading "128 MiB to 8 nodes, $schedule; a clean run is $clean s"
    while read -r fault statuses unit goal label; do
        time=$(best healthy_time "$fault" "$statuses" --schedule "$schedule" </dev/null)
        if [[ $unit == times ]]; then
            row "$label, in clean runs" "$(calc "$time / $clean")" "$goal" "$time s"
        else
            row "$label, seconds more" "$(calc "$time - $clean" 2)" "$goal" "$time s"
        fi
    done <<'END'
crash_one 1 times 1.25 one node crashes
crash_three 1 times 1.4 three neighbours crash
cut 1 more 5 a cable is cut
stop_agent 1 more 5 an agent is stopped
cut_and_mend 0 more 5 a cable is cut for 3 s
slow_down 0 times 1.5 a link drops to a tenth
corrupt 01 times 1.5 a link damages packets
fill_disk 1 times 1.25 a disk fills up
END
done
