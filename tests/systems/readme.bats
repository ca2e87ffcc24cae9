#!/usr/bin/env bats
# The README's two commands, in a clone of the last commit. CI runs them as root, on a machine that
# has much installed already. Here an ordinary user does, on a Debian that has only make and sudo.
# shellcheck disable=SC2016,SC2154

load ../e2e/common

@test "the README's two commands pass for an ordinary user on a fresh Debian" {
    require_root
    root=$("$PROJECT/tests/tools/system-root" debian12 make sudo 3>&-)
    mkdir -m 1777 tmp
    git clone -q "$PROJECT" home/relaycp
    sed -n 's/^    \(make [a-z]*\) .*/\1/p' home/relaycp/README.md >home/commands
    assert_equal "$(xargs <home/commands)" 'make demo make test'
    # The root shares this machine's network, so policy-rc.d keeps the packages' servers from starting.
    run -0 "$PROJECT/tests/tools/in-root" --bind home:/home/user --bind tmp:/tmp --read /etc/hosts \
        --read /etc/resolv.conf "$root" sh -ec '
        printf "#!/bin/sh\nexit 101\n" | install /dev/stdin /usr/sbin/policy-rc.d
        useradd --shell /bin/sh user
        chown -R user: /home/user
        echo "user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/user
        su --login user --command "cd relaycp && sh -e ../commands"' 3>&-
    assert_line --partial 'cmp agrees on all 8 copies'
    assert_line --regexp '^[0-9]{3,} passed, 0 failed'
}
