# Runs the commands of docs/guide.md as they stand there, except that the lab's local disk is /srv.
# shellcheck shell=bash

# guide_block HEADING NUMBER: prints that block of code under the heading, counted from 1.
guide_block() {
    awk -v heading="## $1" -v wanted="$2" '/^## / { on = $0 == heading }
        on && /^```/ { inside = !inside; number += inside; next } on && inside && number == wanted' \
        "$PROJECT/docs/guide.md" | sed 's#/scratch#/srv#g' | grep .
}

# Makes one home for all hosts, as most clusters have, and puts relaycp in its bin.
share_home() {
    local host
    for host in $(lab hosts); do lab share head "$host" home; done
    install -D "$BUILD/relaycp" "$(home head)/bin/relaycp"
    echo 'node[1-4]' >"$(home head)/hosts"
    chown -R 2000:2000 "$(home head)"
}

# at_home SCRIPT: runs it on the head as the lab's user, with any VARIABLE=VALUE in the array SETTINGS.
at_home() {
    lab run head env PATH=/home/lab/bin:/usr/bin:/bin "${SETTINGS[@]}" bash -ec "cd; $1" </dev/null
}

# follow HEADING NUMBER...
follow() {
    local number block
    for number in "${@:2}"; do
        block=$(guide_block "$1" "$number") || return
        at_home "$block" || return
    done
}

# assert_everywhere ORIGINAL PATH: each node's /srv/PATH has the original's content.
assert_everywhere() {
    local node
    for node in node{1..4}; do diff -r --no-dereference "$1" "$(srv "$node")/$2" || return; done
}
