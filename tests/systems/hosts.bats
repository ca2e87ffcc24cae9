#!/usr/bin/env bats
# One job, with no option, on hosts of six systems.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
# bats file_tags=lab

load common

# The systems of node1 to node6, again of node7 to node12, and again of node13 to node18.
SYSTEMS=(debian11 debian12 debian13 glibc2.17 busybox arm64)

setup_file() {
    local index
    require_root
    start_lab 18
    install_release x86_64 head
    for index in {0..5}; do boot_system "${SYSTEMS[index]}" "node$((index + 1))" "node$((index + 7))" "node$((index + 13))"; done
}

released() { released_on head "$@"; }
forget_agents() { for node; do rm -rf "$(home "$node")/.cache/relaycp"; done; }
assert_whole_agents() { for agent in $(cached "$1"); do assert_whole_agent "$agent" || return; done; }

# Prints the names of the agents that a host has cached, such as x86_64/static.
kinds_on() {
    local agent built
    for built in "$BUILD"/release/*/agents/*; do
        for agent in $(cached "$1"); do
            if cmp -s "$built" "$agent"; then echo "${built#"$BUILD"/release/}"; fi
        done
    done | sed 's|/agents||' | sort -u | xargs
}

@test "the hosts are the systems that they stand for" {
    for index in 1 2 3; do lab run "node$index" grep -qx "VERSION_ID=\"1$index\"" /etc/os-release; done
    run -0 lab run node1 find /lib/ /usr/lib -name 'libcrypto*'
    refute_output --partial libcrypto.so.3
    run -0 lab run node4 /lib64/libc.so.6
    assert_output --partial 'version 2.17'
    run -1 lab run node5 test -e /lib64
    run -0 lab run head ssh node6 uname -m
    assert_output aarch64
    cp "$BUILD/relaycp-static" "$(srv node6)/foreign"
    run -126 lab run head ssh node6 /srv/foreign --version
    assert_output --partial 'Exec format error'
}

@test "one push of the released file reaches every system, each with an agent that suits it" {
    random_file file 3000001
    forget_agents node{1..6}
    released push -w 'node[1-6]' file /srv/
    for node in node{1..6}; do cmp file "$(srv "$node")/file"; done
    for node in node{1..4}; do assert_equal "$(kinds_on "$node")" x86_64/portable; done
    assert_equal "$(kinds_on node5)" x86_64/static
    assert_equal "$(kinds_on node6)" aarch64/portable
}

@test "the plain build reaches every system of its architecture, and tells the other what to do" {
    random_file file 3000001
    forget_agents node{1..6}
    on_head push -w 'node[1-5]' file /srv/
    for node in node{1..5}; do cmp file "$(srv "$node")/file"; done
    run -1 on_head push -w 'node[1-6]' file /srv/again
    assert_line --regexp '^ok +node\[1-5\] '
    assert_line --regexp "^failed +node6 +the host has another architecture, aarch64; .*'make release'.*--agent"
    cp "$BUILD/release/aarch64/agents/portable" for-arm64
    on_head push --agent for-arm64 -w node6 file /srv/
    cmp file "$(srv node6)/file"
}

make_tree() {
    mkdir -p tree/empty tree/sub
    random_file tree/sub/large 2000003
    seq 50000 >'tree/a text'
    truncate -s 5M tree/sparse
    ln tree/sub/large tree/hard
    ln -s sub/large tree/soft
    chmod 750 tree/sub
    setfattr -n user.colour -v blue tree/sparse
    chown -hR 2000:2000 tree
}

@test "a folder is copied, verified and repaired on every system" {
    make_tree
    released push -w 'node[1-6]' --atomic --compress tree /srv/
    for node in node{1..6}; do assert_same_tree tree "$(srv "$node")/tree"; done
    released verify -w 'node[1-6]' tree /srv/
    for node in node{1..6}; do flip_byte "$(srv "$node")/tree/a text" 1000; done
    run -3 released verify --json -w 'node[1-6]' tree /srv/
    assert_equal "$(field '[.hosts[].status] | unique | join(" ")')" differs
    released push -w 'node[1-6]' tree /srv/
    for node in node{1..6}; do assert_same_tree tree "$(srv "$node")/tree"; done
}

@test "archives are unpacked on every system" {
    make_tree
    echo text >tree/naïve
    for suffix in gz xz zst bz2; do
        tar --format=posix --xattrs -caf "tree.tar.$suffix" tree
        released push -w 'node[1-6]' --extract "tree.tar.$suffix" "/srv/$suffix/"
        for node in node{1..6}; do diff -r --no-dereference tree "$(srv "$node")/$suffix/tree"; done
    done
}

@test "pipe, run and probe work on every system" {
    random_file file 1000003
    run -0 released pipe -q -w 'node[1-6]' sha256sum <file
    for node in node{1..6}; do assert_line "$node: $(sha256sum <file)"; done
    run -0 released run -q -w 'node[1-6]' -- sh -c 'echo "$RELAYCP_RANK $(uname -m)"'
    assert_line 'node5: 4 x86_64'
    assert_line 'node6: 5 aarch64'
    run released probe --json --size 64K --iterations 2 -w 'node[1-6]'
    assert_success
    assert_equal "$(field '[.links[] | select(.bytes_per_second > 0)] | length')" 30
}

@test "clean removes every agent on every system" {
    on_head pipe -q -w 'node[1-5]' true </dev/null
    released pipe -q -w 'node[1-6]' true </dev/null
    for node in node{1..6}; do [[ -n $(cached "$node") ]]; done
    released clean -w 'node[1-6]'
    for node in node{1..6}; do assert_equal "$node: $(cached "$node")" "$node: "; done
}

cut_short() { truncate -s 100000 "$1"; }
flip_one_byte() { flip_byte "$1" 500000; }

@test "a damaged cached agent is replaced on every system" {
    forget_agents node{1..6}
    released pipe -q -w 'node[1-6]' true </dev/null
    before=$(for node in node{1..6}; do cached "$node" | xargs sha256sum; done | sort)
    for damage in cut_short flip_one_byte; do
        for node in node{1..6}; do for agent in $(cached "$node"); do "$damage" "$agent"; done; done
        random_file file 1000
        released push -w 'node[1-6]' file /srv/
        assert_on_nodes file {1..6}
        assert_equal "$(for node in node{1..6}; do cached "$node" | xargs sha256sum; done | sort)" "$before"
    done
}

@test "each kind of agent leaves the launcher once, and none does on a second push" {
    echo data >file
    forget_agents node{1..18}
    before=$(lab sent head)
    released push -w 'node[1-18]' file /srv/
    sent=$(($(lab sent head) - before))
    assert_on_nodes file {1..18}
    once=$(cat "$BUILD"/release/{x86_64/agents/{portable,static},aarch64/agents/portable} | wc -c)
    echo "sent $sent bytes, and the agents have $once"
    # The margin is for the logins and the loaders, and is less than half of an agent.
    ((sent > once && sent < once + 3 * MIB))

    for node in node{1..18}; do received[${node#node}]=$(lab received "$node"); done
    released push -w 'node[1-18]' file /srv/again
    for node in node{1..18}; do (($(lab received "$node") - received[${node#node}] < 100000)); done
}

@test "the released files launch from Debian 11, from glibc 2.17 and from arm64" {
    for launcher in node1:x86_64 node4:x86_64 node6:aarch64; do
        host=${launcher%:*}
        install_release "${launcher#*:}" "$host"
        random_file "$(srv "$host")/file" 1000003
        forget_agents node{7..12}
        released_on "$host" push -w 'node[7-12]' file /srv/
        for node in node{7..12}; do cmp "$(srv "$host")/file" "$(srv "$node")/file"; done
    done
}

@test "the portable agent uses the libfabric of Debian 11" {
    install_release x86_64 node1
    random_file "$(srv node1)/file" 3000001
    run -0 released_on node1 push --json --transport fabric:tcp --schedule chain -w node7,node13 file /srv/
    assert_regex "$(field '[.hosts[].transport] | unique | join(" ")')" '^fabric:[^ ]*$'
    for node in node7 node13; do cmp "$(srv node1)/file" "$(srv "$node")/file"; done
    assert_equal "$(kinds_on node7)" x86_64/portable
}

@test "the release has no RPATH, and libcrypto 3.5 or later inside" {
    for program in "$BUILD"/release/relaycp-{x86_64,aarch64} "$BUILD"/release/*/{agents/*,loader}; do
        run -0 readelf --dynamic "$program"
        refute_output --regexp 'RPATH|RUNPATH'
    done
    # ML-KEM came with 3.5. A released file has one libcrypto of its own, and one in each agent.
    agents=("$BUILD"/release/*/agents/*)
    for program in "$BUILD"/release/relaycp-{x86_64,aarch64}; do
        run -0 readelf --dynamic "$program"
        refute_output --partial libcrypto
        assert_equal "$(grep -zac '^ML-KEM-768:MLKEM768:' "$program")" $((1 + ${#agents[@]}))
    done
}

@test "the release reads no configuration of OpenSSL" {
    echo data >file
    for program in "$BUILD"/release/{relaycp-x86_64,x86_64/agents/{portable,static}}; do
        strace -f -e trace=%file -o calls "$program" push --local hosts -w n1 file copy
        cmp file hosts/n1/copy
        grep -q '"copy"' calls
        run -1 grep -E '\.cnf|ssl' calls
    done
}

# This test is the last, since the hosts keep their shared home.
@test "hosts of different systems share one home" {
    forget_agents node13
    for node in node{14..18}; do lab share node13 "$node" home; done
    for _ in cold warm; do
        random_file file 100000
        released push -w 'node[13-18]' file /srv/
        assert_on_nodes file {13..18}
        assert_whole_agents node13
    done
    assert_equal "$(kinds_on node13)" 'aarch64/portable x86_64/portable x86_64/static'
    released clean -w 'node[13-18]'
    assert_equal "$(cached node13)" ''
}
