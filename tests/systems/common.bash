# What the tests on other systems share. They use the lab, and the files of `make release`.
# shellcheck shell=bash

load ../e2e/common
load ../e2e/lab

system_root() { "$PROJECT/tests/tools/system-root" "$@" 3>&-; }

# boot_system NAME HOST...
boot_system() {
    local root host
    root=$(system_root "$1") || return
    for host in "${@:2}"; do lab system "$host" "$root" || return; done
}

# install_release ARCHITECTURE HOST: as ~/released, beside the plain build, which is ~/relaycp.
install_release() {
    [[ -e $BUILD/release/relaycp-$1 ]] || fail "this test needs 'make release'" || return
    install -m 755 "$BUILD/release/relaycp-$1" "$(home "$2")/released"
}

# released_on HOST ARGUMENT...
released_on() { lab run "$1" /home/lab/released "${@:2}"; }
