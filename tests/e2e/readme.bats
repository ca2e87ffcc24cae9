#!/usr/bin/env bats
# The README's examples, on local hosts whose /srv, /scratch and the like are in their homes.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common
load server

localised() { sed -E '/--selector/!s#relaycp ([a-z]+) #relaycp \1 --local homes #; s#([ :])/(srv|scratch|local|data|ckpt|var)\b#\1\2#g'; }

@test "the first example prints what the README shows" {
    random_file model.bin 100000
    run -0 sh -c "$(sed -n 's/^    \$ //p' "$PROJECT/README.md" | localised)"
    cmp model.bin homes/node16/srv/model.bin
    form='^ *ok +node\[1-16\]  [0-9.]+ .iB in [0-9.]+ s, [0-9.]+ .?B/s each \([a-z]+ over tcp\)$'
    assert_output --regexp "$form"
    grep -qE "$form" "$PROJECT/README.md"
}

@test "the commands of the table work" {
    printf 'a\nb\n' >hosts
    publish models/org/model/main/weights 20000
    mkdir dataset step-9000
    seq 1000 | tee dataset/part >step-9000/weights
    mkdir -p homes/node3 homes/{a,b}/{scratch/step-9000,var/log/job}
    cp -r dataset homes/node3/ckpt
    for host in a b; do echo "$host" | tee "homes/$host/scratch/step-9000/$host" >"homes/$host/var/log/job/out"; done
    printf '#!/bin/sh\nif [ "$1" = save ]; then seq 5; else cat >loaded; fi\n' >"$WORK/bin/docker"
    printf '#!/bin/sh\n[ "$1" = exec ] || exec echo b Running\nshift 5\nHOME=$PWD/homes/b XDG_CACHE_HOME= exec "$@"\n' >"$WORK/bin/kubectl"
    chmod +x "$WORK/bin/"{docker,kubectl}
    grep -oP '^\|.*\| `\Krelaycp [^`]+' "$PROJECT/README.md" | localised >commands
    (($(wc -l <commands) >= 6))
    LSB_HOSTS='a b' sh -ex commands </dev/null
    diff -r dataset homes/b/scratch/dataset
    diff -r dataset homes/b/local/dataset
    diff -r dataset homes/b/data/dataset
    diff -r step-9000 homes/b/scratch/model
    seq 5 | cmp - homes/b/loaded
    diff -r server/files/models/org/model/main homes/b/scratch/llm
    diff -r dataset homes/b/scratch/ckpt
    assert_equal "$(cat homes/b/scratch/step-9000/{a,b} logs/{a,b}/out | xargs)" 'a b a b'
}
