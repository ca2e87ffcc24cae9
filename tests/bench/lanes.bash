# Several cards a host, and links that limit each flow.
# shellcheck shell=bash disable=SC2154

add_second_cards() {
    local host number=1
    for host in head $("$lab" hosts); do "$lab" link "$host" second "198.19.0.$((number++))/24" 100mbit; done
}

# push_and_cut SECONDS: the second card of a host in the middle is cut after so long.
push_and_cut() {
    (sleep "$1" && "$lab" cut node2 second) &
    push model.bin
    wait
    "$lab" mend node2 second
}

cluster 4 100mbit
random_file model.bin 128
one=$(best push model.bin)
add_second_cards
two=$(best push model.bin)
heading "128 MiB to 4 nodes with cards of 100 Mbit/s; with one card it takes $one s"
row "two cards a host, in times of one" "$(calc "$two / $one")" 0.6
row "the same, with one cut half-way; all copies are right" \
    "$(calc "$(best push_and_cut "$(calc "$two / 2")") / $one")" - "0.75 at best"

cluster 4 none
for host in head $("$lab" hosts); do "$lab" bond "$host" 4 50mbit; done
random_file model.bin 128
copy=$(RUNS=1 best one_copy model.bin)
heading "128 MiB over bonds of 4 x 50 Mbit/s; one flow takes $copy s"
row "to 4 nodes, in times of one flow" "$(calc "$(best push model.bin) / $copy")" 0.4
