#!/bin/sh
# The program that a login runs on a host. It finds the agent in a private cache folder, fetches it
# if it is not there, and becomes it. bootstrap.h describes the lines that it exchanges with the
# launcher, and tests/unit/test_bootstrap.c checks that the two files spell them alike.
#
# The build joins this file into one line (see the Makefile), and the user's login shell gets that
# line in single quotes. Only so do csh and fish pass it on unchanged. Therefore:
# - The code holds no single quote, exclamation mark or backslash.
# - A comment has lines of its own, and a `case` stays on one line.
# - Variables have names that a user is unlikely to export, since the agent would inherit them.
#
# Beyond POSIX it needs mktemp, sha256sum, `stat -c`, `dd iflag` and `[ -O ]`. Debian's dash, bash,
# coreutils and BusyBox have them.

# Prints the name under which the file $1 belongs in the cache. The name ends in the file's CRC.
# Once an agent is in a private folder only damage is to be feared, and a CRC shows that in a fifth
# of the time that SHA-256 takes. Some builds of BusyBox lack cksum.
cache_name() {
    sum_line=$(cksum <"$1" || sha256sum <"$1")
    echo "relaycp-$agent_hash.${sum_line%% *}"
}

# Succeeds if the cached file $1 is undamaged, and nobody else could have written it.
is_good_agent() {
    [ -f "$1" ] && [ -O "$1" ] && [ -x "$1" ] && [ "$(stat -c %a "$1")" = 700 ] &&
        [ "$1" = "$(cache_name "$1")" ]
}

upload_is_intact() {
    [ "$(sha256sum <"$upload_file")" = "$agent_hash  -" ]
}

# Copies $1 bytes from the launcher. dd is the one tool that never reads past its count.
receive() {
    dd bs="$1" count=1 iflag=fullblock
}

# Runs the loader (loader.h), which gets the agent from another host if it can.
fetch_with_loader() {
    echo relaycp-boot:send-loader
    receive "$loader_size" >"$upload_file.l" && chmod 700 "$upload_file.l" &&
        "./$upload_file.l" 3>"$upload_file" && upload_is_intact
}

# Reports progress after every 128 KiB, so that a slow link is not taken for a dead one.
fetch_from_launcher() {
    echo relaycp-boot:send
    true >"$upload_file"
    bytes_left=$agent_size
    while [ "$bytes_left" -gt 0 ]; do
        piece_size=$((bytes_left < 131072 ? bytes_left : 131072))
        bytes_left=$((bytes_left - piece_size))
        receive "$piece_size" >>"$upload_file"
        echo relaycp-boot:progress
    done
    upload_is_intact
}

# Fills $upload_file, and gives it its name in the cache, $agent_file.
fetch_agent() {
    chmod 700 "$upload_file" || return
    # The file is still empty. Running it gives 126 on a noexec mount, which BusyBox's `[ -x ]` misses.
    "./$upload_file"
    [ "$?" -ne 126 ] || return
    { [ "$loader_size" -gt 0 ] && fetch_with_loader; } || fetch_from_launcher || return
    agent_file=$(cache_name "$upload_file")
    # Hosts that share a home race here. Unlike mv, ln never replaces a program that is running.
    ln "$upload_file" "$agent_file" || is_good_agent "$agent_file" ||
        mv -f "$upload_file" "$agent_file"
}

# Enters the folder $1, and succeeds if it is private and now holds a good $agent_file. The checks
# and all later work happen inside the folder, so that nobody can swap it in between.
try_folder() {
    tried_folders="$tried_folders $1"
    # shellcheck disable=SC2174 # Only the folder itself has to be private.
    [ -d "$1" ] || mkdir -p -m 700 "$1"
    [ -L "$1" ] && return 1
    cd "$1" && [ -O . ] || return
    case $(stat -c %a .) in *700) ;; *) return 1 ;; esac
    for agent_file in "relaycp-$agent_hash".*; do
        is_good_agent "$agent_file" && return
    done
    upload_file=$(mktemp upload.XXXXXX) || return
    fetch_agent
    fetch_status=$?
    rm -f "$upload_file" "$upload_file.l"
    return "$fetch_status"
}

# bootstrap_clean_cache in bootstrap.c visits the same folders.
try_folders() {
    try_folder "${XDG_CACHE_HOME:-$HOME/.cache}/relaycp" && return
    own_folder=relaycp-$(id -u)
    try_folder "/var/tmp/$own_folder" || try_folder "/tmp/$own_folder" ||
        try_folder "/dev/shm/$own_folder" ||
        { [ -n "$XDG_RUNTIME_DIR" ] && try_folder "$XDG_RUNTIME_DIR/$own_folder"; }
}

# Succeeds if the agent on offer is in the cache, as $agent_file, and runs on this host. The last
# offer is taken on trust, so that the user gets the system's own words if it does not run.
try_offer() {
    [ -e "$agent_linker" ] || return
    tried_folders=
    if try_folders 2>/dev/null; then
        [ "$offers_left" = last ] || "./$agent_file" --version </dev/null >/dev/null 2>&1
        return
    fi
    rm -f "$control_socket"
    echo "no private folder can hold and run the agent; tried$tried_folders" >&2
    exit 1
}

# The empty line ends any text that a start-up file has printed without a line break.
echo
echo "relaycp-boot:host $(uname -m)"
while read -r agent_hash agent_size loader_size offers_left agent_linker control_socket; do
    if try_offer; then
        echo relaycp-boot:run
        exec "./$agent_file" agent ${control_socket:+"$control_socket"}
    fi
    echo relaycp-boot:another
done
exit 1
