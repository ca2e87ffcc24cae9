#!/usr/bin/env bats
# The recipes of docs/containers.md for images, with real tools. Each is followed for two versions of
# an image, and the second must cost only its new layer.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load ../e2e/common
load containers

BASE_SIZE=8000000
LAYER_SIZE=200000

setup() {
    require_root
    enter_work_folder
    export LAB=images$$
}

teardown() {
    ((EUID == 0)) || return 0
    cd /
    machine down
    leave_work_folder
}

# recipe TOOL [SCRATCH]: prints its commands, for one local host whose /scratch is there, or its home.
recipe() {
    awk -v tool="$1" '$0 ~ "^" tool "[: ]" && seen { on = 1; next } /^## Putting an image/ { seen = 1 }
        on && /^    / { print; found = 1; next } found { exit }' "$PROJECT/docs/containers.md" |
        sed -E 's#-H hosts#--local hosts -w n1#; s#/scratch/#'"${2:-.}"'/#g; /relaycp push/s#$# --json >result#'
}

assert_only_layer_was_sent() {
    local bytes
    bytes=$(jq '.hosts[0].bytes_sent' result)
    ((bytes >= LAYER_SIZE && bytes < LAYER_SIZE + 30000)) || fail "$bytes bytes were sent"
}

# add_layer ENGINE FROM NAME SIZE: makes the image `app` from another, with one more file.
add_layer() {
    random_file "$3" "$4"
    machine run "$1" create --name "with-$3" "$2" >/dev/null
    machine run "$1" cp "$3" "with-$3:/$3"
    machine run "$1" commit "with-$3" app >/dev/null 2>&1
    machine run "$1" rm "with-$3" >/dev/null
}

# The base is not the top layer, which an older Docker would rename.
start_with_base() {
    start_machine "$1"
    cd "$(machine dir)" || return
    add_layer "$1" localhost/busybox base $BASE_SIZE
    add_layer "$1" app top 100
}

# The host shares its engine with the launcher, so the image is removed before the host loads it.
follow_with_engine() {
    start_with_base "$1"
    recipe "$2" /srv/scratch | sed "/relaycp run/i $1 rmi app" >steps
    machine run sh -ex steps
    add_layer "$1" app added $LAYER_SIZE
    machine run sh -ex steps
    assert_only_layer_was_sent
    machine run "$1" run --rm --network none app cat /base /added | cmp - <(cat base added)
}

@test "Docker" { follow_with_engine docker Docker; }
@test "Podman" { follow_with_engine podman Podman; }

@test "Apptainer" {
    tools=${XDG_CACHE_HOME:-$HOME/.cache}/relaycp-tests/apptainer-1.4
    [[ -x $tools/bin/apptainer ]] || micromamba create -q -y -p "$tools" --override-channels -c conda-forge apptainer=1.4
    printf '#!/bin/sh\nPATH=%s/bin:$PATH exec unshare --net apptainer "$@"\n' "$tools" >"$WORK/bin/apptainer"
    printf '#!/bin/sh\nexec "%s/tests/tools/lab-containers" run podman "$@"\n' "$PROJECT" >"$WORK/bin/podman"
    chmod +x "$WORK/bin/"{apptainer,podman}
    start_with_base podman
    recipe Apptainer >steps
    sh -ex steps 3>&-
    add_layer podman app added $LAYER_SIZE
    sh -ex steps 3>&-
    assert_only_layer_was_sent
    apptainer exec --no-privs hosts/n1/app.sif cat /base /added | cmp - <(cat base added)
}

@test "enroot, as far as unsquashfs stands for it" {
    mkdir -p root/bin
    random_file root/bin/base $BASE_SIZE
    ln -s base root/bin/link
    mksquashfs root app.sqsh -quiet -no-progress
    recipe enroot | sed 's/app-1/app-0/; s/app-2/app-1/g' | sh -ex
    random_file root/added $LAYER_SIZE
    mksquashfs root app.sqsh -quiet -no-progress -noappend
    recipe enroot | sh -ex
    assert_only_layer_was_sent
    assert_same_tree app-2 hosts/n1/.local/share/enroot/app-2
    assert_equal "$(stat -c %h hosts/n1/.local/share/enroot/app-2/bin/base)" 2
}
