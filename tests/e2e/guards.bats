#!/usr/bin/env bats
# The last guards of status 0, against faults that are built into a host's agent or put beside it.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# Host n3 stores one wrong byte under a checksum that matches: see tests/faults/wrong_bytes.c.
give_n3_wrong_bytes() {
    printf '#!/bin/sh\ncase $HOME in */n3) WRONG_BYTES=1 exec "%s" "$@" ;; esac\nexec relaycp "$@"\n' \
        "$BUILD/tests/faulty-relaycp" >agent
    chmod +x agent
}

@test "a host whose digest is not the source's fails, and keeps its old content" {
    random_file file "$MIB"
    echo old >old
    give_n3_wrong_bytes
    for source in file -; do
        on 3 push old copy
        run -1 on 3 push --agent agent --schedule chain "$source" copy <file
        assert_line --regexp "^failed +n3 +the digest of what it received is not the source's"
        assert_copies 2 file copy
        cmp old hosts/n3/copy
    done

    # What it left behind is no basis for a wrong copy either.
    on 3 push file copy
    assert_copies 3 file copy
}

@test "under --atomic, one wrong digest keeps every host from switching" {
    mkdir old new
    echo old >old/file
    random_file new/file "$MIB"
    on 3 push old/ copy
    give_n3_wrong_bytes
    run -1 on 3 push --agent agent --schedule chain --atomic new/ copy
    assert_line --regexp "^failed +n3 +the digest of what it received is not the source's"
    assert_copies 3 old/file copy/file
}

@test "text that is written into a host's control channel fails only that host, and is named" {
    random_file file "$MIB"
    mkfifo cue
    printf '#!/bin/sh\ncase $HOME in */n2) (read -r text <"%s" && echo "$text") & ;; esac\nexec relaycp "$@"\n' \
        "$PWD/cue" >agent
    chmod +x agent
    start_fed 3 push --agent agent --block-size 64K - copy
    head -c 512K file >&4
    await_blocks n2
    echo 'You have new mail.' >cue
    eventually eval '! agent_of n2'
    tail -c 512K file >&4
    exec 4>&-
    await_job
    assert_failure 1
    assert_line --regexp '^failed +n2 +lost the connection: something else wrote into the control channel'
    for host in n1 n3; do cmp file "hosts/$host/copy"; done
    [[ ! -e hosts/n2/copy ]]
}

@test "a host that dies is reported with its last words, which come after its channel has closed" {
    random_file file "$MIB"
    cat >agent <<'END'
#!/bin/sh
case $HOME in */n2) ;; *) exec relaycp "$@" ;; esac
relaycp "$@"
exec <&- >&-
sleep 0.2
echo 'the node is being drained' >&2
END
    chmod +x agent
    start_fed 3 push --agent agent --block-size 64K - copy
    head -c 512K file >&4
    await_blocks n2
    kill -KILL "$(agent_of n2)"
    tail -c 512K file >&4
    exec 4>&-
    await_job
    assert_failure 1
    assert_line --regexp '^failed +n2 +lost the connection: the node is being drained'
    for host in n1 n3; do cmp file "hosts/$host/copy"; done
}
