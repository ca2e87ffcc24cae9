#!/usr/bin/env bats
# The build on other systems, from the tarball of `make dist`, and the files of `make release`.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load ../e2e/common

setup() {
    require_root
    enter_work_folder
    env -u MAKEFLAGS -u MAKELEVEL make -s -C "$PROJECT" dist BUILD="$WORK"
    tar -xf "$WORK"/relaycp-*.tar.gz --strip-components 1
    random_file payload $((3 * MIB))
}

system_root() { "$PROJECT/tests/tools/system-root" "$@" 3>&-; }

# shellcheck disable=SC2046
build_root() { system_root "$1" $("$PROJECT/tests/tools/packages" list build) pkgconf; }

# The functions from here to `within` also run inside other systems, with bash.

# Whatever the compiler or the linker warns of ends up in the file `said`.
build() { make -s -j"$(nproc)" "$@" >said 2>&1 || ! cat said; }

# Links an example against each installed library, as relaycp.pc says, and runs it on two hosts.
use_libraries() {
    local kind
    make -s install PREFIX="$PWD/prefix" || return
    export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig
    for kind in '' --static; do
        # shellcheck disable=SC2046,SC2086
        ${CC:-cc} -o example docs/examples/exchange.c $(pkg-config $kind --cflags --libs relaycp) ${LDFLAGS:-} &&
            LD_LIBRARY_PATH=$PWD/prefix/lib prefix/bin/relaycp run --local ranks -w 'n[1-2]' --copy -- ./example |
            grep 'n2: came in as number 1' && rm -f prefix/lib/librelaycp.so* || return
    done
}

# within ROOT SCRIPT
within() { run_in "$1" bash -ec "$(declare -f build use_libraries); $2"; }

# run_in ROOT COMMAND...
run_in() { "$PROJECT/tests/tools/in-root" --bind "$WORK" --chdir "$PWD" "$@"; }

# pushes_on SYSTEM PROGRAM [VARIABLE=VALUE...]: it launches there, and reaches hosts of that system.
pushes_on() {
    rm -rf hosts
    run_in "$(system_root "$1")" env "${@:3}" "$2" push --local hosts -w 'n[1-2]' payload copy || return
    assert_copies 2 payload copy
}

needed_by() { readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\.so.*/\1/p' | xargs; }

assert_only_the_api_is_exported() {
    run -0 nm -g --defined-only --format=just-symbols build/librelaycp.a
    assert_line relaycp_join
    assert_equal "$(grep -v '^relaycp_' <<<"$output")" ''
}

builds_for_all_hosts() {
    within "$(build_root "$1")" 'build all static; make -s deb; use_libraries'
    assert_equal "$(<said)" ''
    assert_only_the_api_is_exported
    assert_regex "$(needed_by build/librelaycp.so)" '^libcrypto( lib(dl|pthread|c)| ld-linux[^ ]*)+$'
    dpkg-deb --fsys-tarfile build/relaycp_*.deb | tar -xO ./usr/bin/relaycp | cmp - build/relaycp

    run -0 build/agents/portable --version
    assert_line 'transports: verbs fabric tcp tunnel'
    pushes_on "$1" build/relaycp
    for system in glibc2.17 debian11 debian13; do pushes_on "$system" build/agents/portable; done
    pushes_on busybox build/relaycp-static
}

@test "Debian 11, with OpenSSL 1.1.1, builds for all hosts" { builds_for_all_hosts debian11; }
@test "Debian 12 builds for all hosts" { builds_for_all_hosts debian12; }
@test "Debian 13 builds for all hosts" { builds_for_all_hosts debian13; }

@test "without static libraries it uses shared ones, and says which hosts it does not cover" {
    within "$(build_root debian12)" 'rm /usr/lib/*/lib{archive,jansson,zstd,xxhash,crypto}.a; build; use_libraries'
    run -0 cat said
    assert_line --index 0 --regexp '^Built without the portable agent \(it needs libarchive.a .*does not cover hosts with an older glibc'
    assert_line --index 1 --regexp '^Built without the static agent .*does not cover hosts without glibc'
    assert_equal "${#lines[@]}" 2
    assert_regex "$(needed_by build/relaycp)" 'libarchive .*libjansson'
    assert_only_the_api_is_exported
}

@test "without musl the static agent still gets a loader, and libraries that come later are used" {
    within "$(build_root debian12)" 'rm -r /usr/lib/*-musl; mv /usr/lib/*/libcrypto.a /usr/lib/libcrypto.a.later
        build CFLAGS=-O0 build/relaycp; grep "portable agent (it needs libcrypto.a)" said
        mv /usr/lib/libcrypto.a{.later,}; build CFLAGS=-O0 build/relaycp'
    assert_equal "$(<said)" ''
    grep -q GLIBC_TUNABLES build/static-loader
    run -0 build/relaycp push --local hosts -w 'n[1-2]' payload copy
    (($(stat -c %s build/relaycp) > $(cat build/agents/{native,portable,static} | wc -c)))
}

@test "an ordinary user builds it from conda-forge's packages alone" {
    # The environment must be where the user may enter, and so cannot stay in the cache.
    read -ra packages <<<"$(sed -n 's/^micromamba create .* -c conda-forge //p' docs/installing.md)"
    micromamba create -q -y -p "$WORK/conda" --override-channels -c conda-forge "${packages[@]}"
    chown -R 2001:2001 .
    declare -f build use_libraries >as-user
    cat >>as-user <<END
export CONDA_PREFIX=$WORK/conda PATH=$WORK/conda/bin:\$PATH HOME=$PWD
for script in "\$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "\$script"; done
set -e
[[ \$BUILD == *-conda-linux-gnu ]]
build
use_libraries
make -n BUILD=elsewhere | grep -qe '-o elsewhere/relaycp '
END
    within "$(system_root debian11)" '[[ ! -e /usr/bin/cc ]]; setpriv --reuid 2001 --regid 2001 --clear-groups bash as-user'
    grep -q '^Built without the portable agent' said
    assert [ -x build/relaycp ]
    assert_only_the_api_is_exported
}

@test "a distribution's flag to pack relocations does not reach the programs for glibc 2.17" {
    within "$(build_root debian12)" 'build build/loader LDFLAGS=-Wl,-z,pack-relative-relocs'
    assert_equal "$(<said)" ''
    run -0 readelf --dynamic build/loader
    refute_output --partial RELR
}

@test "rpmbuild makes packages whose command and library work" {
    env -u MAKEFLAGS -u MAKELEVEL -u BUILD make -s -j"$(nproc)" rpm RPM_OPTIONS=--nodeps
    run -0 rpm -qp --requires build/rpm/RPMS/*/relaycp-[0-9]*.rpm
    assert_line --partial libarchive.so
    run -0 rpm -qp --provides build/rpm/RPMS/*/relaycp-[0-9]*.rpm
    assert_line --partial librelaycp.so.0
    mkdir root
    for package in build/rpm/RPMS/*/*.rpm; do rpm2cpio "$package" | cpio -id --quiet -D root; done
    libraries=$(dirname "$PWD"/root/usr/lib*/librelaycp.so)
    cc -Iroot/usr/include docs/examples/exchange.c -L"$libraries" -lrelaycp
    LD_LIBRARY_PATH=$libraries run -0 root/usr/bin/relaycp run --local hosts -w 'n[1-2]' --copy -- ./a.out
    assert_line 'n2: came in as number 1'
}

@test "a released file has no RPATH, needs only glibc, and has OpenSSL 3.5 or later inside" {
    (cd "$BUILD/release" && sha256sum --check SHA256SUMS)
    for architecture in x86_64 aarch64; do
        file=$BUILD/release/relaycp-$architecture
        assert_regex "$(needed_by "$file")" '^libpthread libdl librt libc( ld-linux[^ ]*)?$'
        run -0 readelf --dynamic "$file"
        refute_output --regexp 'RPATH|RUNPATH'
        run -1 grep -cF "$BUILD" "$file"
        version=$(sed -n 's/^# *define OPENSSL_VERSION_STR "\(.*\)"/\1/p' \
            "$BUILD/release/$architecture/sysroot/usr/include/openssl/opensslv.h")
        printf '%s\n' 3.5 "$version" | sort --check --version-sort
        grep -qzxF "$version" "$file"
    done
    for holder in 'The OpenSSL Project' 'Yann Collet' 'Rich Felker' 'Apache License' 'GNU LESSER'; do
        grep -qF "$holder" "$BUILD/release/NOTICES"
    done
}

@test "the released files launch on glibc 2.17 and on arm64" {
    cp "$BUILD"/release/relaycp-{x86_64,aarch64} .
    pushes_on glibc2.17 ./relaycp-x86_64
    pushes_on arm64 ./relaycp-aarch64
    for pair in glibc2.17:x86_64 arm64:aarch64; do
        run -0 run_in "$(system_root "${pair%:*}")" "./relaycp-${pair#*:}" --version
        assert_line 'transports: verbs fabric tcp tunnel'
    done
}

# It takes a constructor to turn the configuration off, which an old glibc would not run unasked.
@test "programs with libcrypto inside read no openssl.cnf, even on glibc 2.17" {
    printf '%s\n' 'openssl_conf = start' '[start]' 'alg_section = algorithms' '[algorithms]' \
        'default_properties = provider=missing' >openssl.cnf
    OPENSSL_CONF=$PWD/openssl.cnf run ! on 2 push payload copy
    cp "$BUILD"/{release/relaycp-x86_64,agents/portable,agents/static} .
    for program in relaycp-x86_64 portable static; do
        pushes_on glibc2.17 "./$program" OPENSSL_CONF="$PWD/openssl.cnf"
    done
}
