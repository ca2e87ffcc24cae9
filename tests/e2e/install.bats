#!/usr/bin/env bats
# make install, dist and deb.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=large

load common

in_project() { env -u MAKEFLAGS -u MAKELEVEL make -s -C "$PROJECT" BUILD="$(realpath --relative-to "$PROJECT" "$BUILD")" "$@"; }

# The build's folder may still hold the packages of an older version.
version() { relaycp --version | sed -n 's/^relaycp //p'; }

@test "what is installed works from there, and uninstall removes all of it" {
    prefix="$PWD/a prefix"
    in_project install PREFIX="$prefix"
    for file in bin/relaycp lib/librelaycp.a share/man/man{1/relaycp.1,3/relaycp_wait.3,5/relaycp-hosts.5} \
        share/{bash-completion/completions/relaycp,zsh/site-functions/_relaycp,doc/relaycp/NOTICES}; do
        [[ -s $prefix/$file ]] || fail "$file is missing"
    done
    for page in "$PROJECT"/man/*.1; do cmp "$page" "$prefix/share/man/man1/${page##*/}"; done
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

@test "the command, its dynamic agents and their loader are hardened" {
    for program in relaycp agents/{native,portable} loader; do
        run -0 readelf -dhlW --dyn-syms "$BUILD/$program"
        for sign in 'Position-Independent' BIND_NOW GNU_RELRO __stack_chk_fail printf_chk; do assert_output --partial "$sign"; done
        refute_line --regexp 'GNU_STACK.*RWE'
    done
}

@test "the command holds three agents, and only the native one needs more than glibc 2.17" {
    python3 -c 'import sys
command, *carried = (open(name, "rb").read() for name in sys.argv[1:])
sys.exit(not all(file in command for file in carried))' "$BUILD"/{relaycp,agents/{native,portable,static},loader,static-loader}
    for program in agents/portable loader; do
        run -0 readelf -dV "$BUILD/$program"
        refute_output --regexp 'libcrypto|GLIBC_2\.(1[89]|[2-9][0-9])|GLIBC_ABI'
    done
    for program in agents/static static-loader; do
        run -0 readelf -l "$BUILD/$program"
        refute_output --partial INTERP
    done
    run -0 readelf -d "$BUILD/agents/native"
    assert_output --partial libcrypto.so
    run -1 "$PROJECT/cmd/package/old-glibc" check "$BUILD/agents/native"
    assert_output --partial 'newer than 2.17'
}

@test "the command and its dynamic agents have the RDMA transports" {
    for program in relaycp agents/{native,portable}; do
        run -0 "$BUILD/$program" --version
        assert_line 'transports: verbs fabric tcp tunnel'
    done
}

@test "the command is linked anew when what the machine offers changes, and only then" {
    in_project -q "$(realpath --relative-to "$PROJECT" "$BUILD")/relaycp"
    for change in WITH_VERBS= WITH_FABRIC= MUSL= AGENTS=native LINKAGE=shared; do
        run -0 in_project -n "$change"
        assert_output --regexp '-o [^ ]*/transport/builtin.o .*-o [^ ]*/relaycp '
    done
}

@test "BUILD moves the output, unless conda's compiler has set it" {
    folder_of() { env -u MAKEFLAGS -u MAKELEVEL "$@" -s -n -C "$PROJECT" clean; }
    assert_equal "$(folder_of BUILD=x86_64-conda-linux-gnu make)" 'rm -rf build'
    assert_equal "$(folder_of BUILD=x86_64-conda-linux-gnu make BUILD=mine)" 'rm -rf mine'
    assert_equal "$(folder_of BUILD=mine make)" 'rm -rf mine'
}

@test "the RPM spec has the command's version" {
    assert_equal "relaycp $(sed -n 's/^Version: *//p' "$PROJECT/cmd/package/relaycp.spec")" "$(relaycp --version | sed -n 1p)"
}

@test "the package holds the command, and needs only libc and libssl" {
    DPKG_DEB_COMPRESSOR_TYPE=none in_project deb
    package=$(echo "$BUILD/relaycp_$(version)"_*.deb)
    assert_equal "$(dpkg-deb -f "$package" Depends | grep -oE '\b(libc6|libssl3|lib[a-z]+)' | xargs)" 'libc6 libssl3'
    dpkg-deb -x "$package" root
    cmp root/usr/bin/relaycp "$BUILD/relaycp"
    grep -q 'Yann Collet' root/usr/share/doc/relaycp/NOTICES
}

@test "the tarball holds the whole source" {
    in_project dist
    tar -xf "$BUILD/relaycp-$(version).tar.gz" --strip-components 1
    for name in "$PROJECT"/*; do [[ $name == "$PROJECT/build" ]] || diff -r "$name" "${name##*/}"; done
}
