# Hosts that have the libfabric and rdma-core of other systems, for --local.
# shellcheck shell=bash disable=SC2016

# Writes `agent`. A host named after a system, as debian11a is, runs in that root, which is in the
# variable ROOT_debian11. HOST_SETTINGS holds assignments for every host's environment.
# The verbs provider looks up localhost, which a root by itself does not know.
write_system_agent() {
    cp "$BUILD/agents/portable" "$WORK/bin/portable"
    cat >agent <<END
#!/bin/bash
host=\${HOME##*/}
root=ROOT_\${host%[a-z]}
[[ -n \${!root} ]] || exec env \$HOST_SETTINGS relaycp "\$@"
exec "$PROJECT/tests/tools/in-root" --bind "$WORK" --read /etc/hosts --chdir "\$PWD" "\${!root}" \\
    env HOME="\$HOME" \$HOST_SETTINGS "$WORK/bin/portable" "\$@"
END
    chmod +x agent
}

# on_systems HOSTS SUBCOMMAND ARGUMENT...
on_systems() { "${AS[@]}" relaycp "$2" --local hosts -w "$1" --agent agent "${@:3}"; }

assert_copies_everywhere() {
    local home
    for home in hosts/*; do cmp "$1" "$home/$2" || return; done
}
