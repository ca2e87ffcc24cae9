#!/usr/bin/env bats
# make install, dist and deb.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=large

load common

in_project() { env -u MAKEFLAGS -u MAKELEVEL make -s -C "$PROJECT" BUILD="$(realpath --relative-to "$PROJECT" "$BUILD")" "$@"; }

@test "what is installed works from there, and uninstall removes all of it" {
    prefix="$PWD/a prefix"
    in_project install PREFIX="$prefix"
    for file in bin/relaycp lib/librelaycp.a share/man/man{1/relaycp.1,3/relaycp_wait.3,5/relaycp-hosts.5} \
        share/{bash-completion/completions/relaycp,zsh/site-functions/_relaycp,doc/relaycp/NOTICES}; do
        [[ -s $prefix/$file ]] || fail "$file is missing"
    done
    eval "cc \"\$PROJECT/docs/examples/exchange.c\" $(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs relaycp)"
    LD_LIBRARY_PATH=$prefix/lib run -0 "$prefix/bin/relaycp" run --local hosts -w 'n[1-2]' --copy -- ./a.out
    assert_line 'n2: came in as number 1'
    in_project uninstall PREFIX="$prefix"
    assert_equal "$(find "$prefix" ! -type d)" ''
}

@test "every function has a manual" {
    in_project install DESTDIR="$PWD/root"
    run -0 nm -g --defined-only --format=just-symbols root/usr/local/lib/librelaycp.a
    assert_line relaycp_join
    assert_equal "$(sort <<<"$output")" "$(sed -n 's/^\.Fo //p' "$PROJECT"/man/*.3 | sort)"
    for name in "${lines[@]}"; do
        grep -qx ".Fo $name" "root/usr/local/share/man/man3/$name.3"
    done
}

@test "the command is hardened" {
    run -0 readelf -dhlW --dyn-syms "$BUILD/relaycp"
    for sign in 'Position-Independent' BIND_NOW GNU_RELRO __stack_chk_fail printf_chk; do assert_output --partial "$sign"; done
    refute_line --regexp 'GNU_STACK.*RWE'
}

@test "the package holds the command, and needs only libc and libssl" {
    in_project deb
    package=$(echo "$BUILD"/relaycp_*.deb)
    assert_equal "$(dpkg-deb -f "$package" Depends | grep -oE '\b(libc6|libssl3|lib[a-z]+)' | xargs)" 'libc6 libssl3'
    dpkg-deb -x "$package" root
    cmp root/usr/bin/relaycp "$BUILD/relaycp"
    grep -q 'Yann Collet' root/usr/share/doc/relaycp/NOTICES
}

@test "the tarball holds the whole source" {
    in_project dist
    tar -xf "$BUILD"/relaycp-*.tar.gz --strip-components 1
    for name in "$PROJECT"/*; do [[ $name == "$PROJECT/build" ]] || diff -r "$name" "${name##*/}"; done
}
