#!/usr/bin/env bats
# Downloads from a real nginx with TLS, to hosts behind real sshd.
# shellcheck disable=SC2154
# bats file_tags=lab

load common
load lab
load servers

setup_file() { start_servers 3 web; }

clients_of() { grep "$1" "$(srv "$SERVER")/access.log" | cut -d ' ' -f 2 | sort -u | xargs; }

@test "a certificate that is unknown, or is for another name, is refused with the cure" {
    echo content >"$(srv "$SERVER")/files/small"
    run download SSL_CERT_FILE= -- "https://$SERVER/files/small" /srv/
    assert_failure 2
    assert_output --regexp "certificate.*name that authority's file in SSL_CERT_FILE"

    lab root "$SERVER" ip address add 198.18.9.9/16 dev eth0
    run download -- https://198.18.9.9/files/small /srv/
    assert_failure 2
    assert_output --partial certificate
    assert_equal "$(ls -A "$(srv node1)")" ""

    download -- "https://$SERVER/files/small" /srv/
    assert_equal "$(<"$(srv node3)/small")" content
}

@test "a file that is replaced during its download changes nothing" {
    file=$(srv "$SERVER")/files/changing
    random_file "$file" $((8 * MIB))
    touch -d '1 hour ago' "$file"
    lab shape "$SERVER" 16mbit
    download -- "https://$SERVER/files/changing" /srv/ >"$WORK/out" 2>&1 3>&- &
    job=$!
    eventually has_partial "$(srv node1)"
    random_file "$file.new" $((8 * MIB))
    mv "$file.new" "$file"
    lab shape "$SERVER" none
    cd "$WORK" && await_job
    assert_failure 2
    assert_output --partial "it changed on the server during the download"
    assert_equal "$(ls -A "$(srv node1)")" ""
}

@test "only with --read-on-hosts do hosts download, each a share, and the server still sends one copy" {
    publish_model private 16
    echo hf_secret >"$(srv "$SERVER")/files/models/org/private/private"
    assert [ "$(sent_during download HF_TOKEN=hf_secret -- hf://org/private /srv/model)" -lt $((16 * MIB * 102 / 100)) ]
    assert_on_nodes model 1 2 3
    assert_equal "$(clients_of org/private)" 198.18.0.1

    mv model again
    assert [ "$(sent_during download HF_TOKEN=hf_secret -- --read-on-hosts hf://org/private /srv/again)" -lt $((16 * MIB * 102 / 100)) ]
    assert_on_nodes again 1 2 3
    assert_equal "$(clients_of 'GET /files/models/org/private')" "198.18.0.1 198.18.0.2 198.18.0.3 198.18.0.4"
    assert_equal "$(clients_of 'GET /files/.*hf_secret')" ""
}

@test "a host that cannot reach the server leaves its share to the others" {
    publish_model open 16
    lab root node2 ip route add unreachable 198.18.0.5/32
    run download -- --read-on-hosts hf://org/open /srv/model
    lab root node2 ip route del unreachable 198.18.0.5/32
    assert_success
    assert_output --regexp "node2: hf://org/open/.*so its share was read elsewhere"
    assert_on_nodes model 1 2 3
}

@test "a host that dies while it lends costs only itself" {
    publish_model lent 16
    cp -r model "$(srv node3)/" && chown -R 2000 "$(srv node3)/model"
    lab shape node3 16mbit
    download -- --json --schedule tree hf://org/lent /srv/model >"$WORK/out" 2>/dev/null 3>&- &
    # shellcheck disable=SC2034 # await_job reads it.
    job=$!
    eventually has_partial "$(srv node1)/model"
    lab crash node3
    cd "$WORK" && await_job
    lab shape node3 none
    lab boot node3
    assert_equal "$(statuses | cut -d ' ' -f 1,2)" "ok ok"
    cd "$(srv head)" && assert_on_nodes model 1 2
}

@test "hosts that share DEST get one copy of a download" {
    publish_model shared 4
    lab share node1 node2
    download -- --write-sums sha256 hf://org/shared /srv/model
    assert_on_nodes model 1 2 3
    (cd model && sha256sum --quiet --strict -c ../sha256)
    assert_nothing_hidden "$(srv node1)"
}
