#!/usr/bin/env bats
# FIPS mode, with OpenSSL's own FIPS provider in a Debian 13 root, and no other that has algorithms.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load ../e2e/common
load ../e2e/library

setup_file() {
    require_root
    ROOT=$("$PROJECT/tests/tools/system-root" debian13 openssl openssl-provider-fips)
    export ROOT
}

setup() {
    enter_work_folder
    AS=("$PROJECT/tests/tools/in-root" --bind "$WORK" --read "$BUILD" --chdir "$PWD" "$ROOT" env "PATH=$PATH")
    "${AS[@]}" sh -c 'openssl fipsinstall -quiet -pedantic -module /usr/lib/*/ossl-modules/fips.so -out module.cnf'
    cat - module.cnf >fips.cnf <<'END'
config_diagnostics = 1
openssl_conf = start
[start]
providers = providers
alg_section = algorithms
[providers]
fips = fips_sect
base = base
[base]
activate = 1
[algorithms]
default_properties = fips=yes
END
    AS+=("OPENSSL_CONF=$PWD/fips.cnf")
    mkdir tree
    random_file tree/large $((3 * MIB))
    echo text >tree/small
}

@test "files, archives and streams arrive" {
    on 3 push tree/ dest
    assert_same_tree tree hosts/n3/dest
    tar cz tree | on 2 push --extract - unpacked
    diff -r tree hosts/n2/unpacked/tree
    on 3 pipe -- sh -c 'cat >copy' <tree/large
    assert_copies 3 tree/large copy
}

@test "a host in FIPS mode works with others that are not, and that have another libcrypto" {
    printf '#!/bin/bash\n[[ $HOME == */n2 ]] || exec relaycp "$@"\nexec %s HOME="$HOME" relaycp "$@"\n' "${AS[*]@Q}" >agent
    chmod +x agent
    AS=()
    on 3 push --agent ./agent --schedule chain tree/ dest
    assert_copies 3 tree/large dest/large
    (cd tree && md5sum --tag large) >sums
    run -1 on 3 verify --agent ./agent --sums sums dest
    assert_line --regexp '^ok +n\[1,3\] '
    assert_line --regexp '^failed +n2 .*does not offer MD5 here; it may be in FIPS mode'
}

@test "checksum files of the SHA family and XXH128 are checked, and one of MD5 names the cause" {
    on 1 push tree/ dest
    for tool in sha{1,224,256,384,512}sum xxh128sum; do
        (cd tree && $tool large small) >sums 2>/dev/null
        on 1 verify --sums sums dest
    done
    (cd tree && md5sum large small) >sums
    run -3 on 1 verify --sums sums dest
    assert_output --partial 'the list may be of MD5, which libcrypto does not offer here, as in FIPS mode'
}

@test "the library works, also with the shortest secret" {
    play 3 --transport tcp -- order allgather groups broadcasts
    run -0 "${AS[@]}" RELAYCP_SECRET=0123456789abcdef RELAYCP_FOLDER=store RELAYCP_SIZE=2 sh -c \
        'RELAYCP_RANK=1 "$0" allgather & RELAYCP_RANK=0 "$0" allgather && wait $!' "$BUILD/tests/scenarios"
}
