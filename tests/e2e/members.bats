#!/usr/bin/env bats
# --extract of a plain tar file, whose members travel as files. extract.bats has what all archives share.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

setup() {
    enter_work_folder
    mkdir -p tree/blobs
    random_file tree/blobs/base $((2 * MIB))
    echo 1 >tree/index
}

@test "a second tar costs only the members that a host lacks, from here and from a host" {
    tar -C tree -cf first.tar .
    on 2 push -q --extract first.tar image
    random_file tree/blobs/added 200000
    echo 2 >tree/index
    tar -C tree --format pax -cf second.tar .
    run -0 on 3 push --json --extract second.tar image
    assert_equal "$(sent)" "200002 200002 $((2 * MIB + 200002))"
    for host in n{1..3}; do assert_same_tree tree "hosts/$host/image"; done

    cp second.tar hosts/n1/
    run -0 on 2 push --json --extract --link-dest ../image n1:second.tar linked
    assert_equal "$(sent)" '0 0'
    assert_same_tree tree hosts/n2/linked
}

@test "members with holes, in each of GNU tar's forms, and replaced hard links are sent as members" {
    truncate -s 3M tree/holes tree/only-a-hole
    for offset in 16 300; do head -c 5000 /dev/urandom | dd of=tree/holes bs=4K seek=$offset conv=notrunc status=none; done
    ln tree/holes tree/link-1
    ln tree/holes tree/link-2
    mkdir later
    for name in holes link-1 link-2; do echo replaced >"later/$name"; done
    for form in --format=gnu --sparse-version={0.0,0.1,1.0}; do
        rm -rf expected && mkdir expected
        tar -C tree --format=pax "$form" --sparse -cf a.tar holes link-1 link-2 only-a-hole blobs
        tar -C later -rf a.tar holes
        tar -C expected -xf a.tar
        on 1 push -q --extract a.tar "dest$form"
        diff -r expected "hosts/n1/dest$form"
        assert_equal "$(stat -c %h "hosts/n1/dest$form"/{holes,link-1,link-2} | xargs)" '1 2 2'
        run -0 on 1 push --json --extract a.tar "dest$form"
        assert_equal "$form: $(sent)" "$form: 0"
    done
}

@test "any other archive is sent whole, and says so if an option hoped for more" {
    tar -C tree -czf a.tgz .
    on 1 push -q --extract a.tgz first
    run -0 on 1 push --extract --link-dest ../first a.tgz second
    assert_output --partial 'no plain tar file, so it is sent whole'
    assert_same_tree hosts/n1/{first,second}
}

@test "a tar that is touched during the push is read again, and one that has changed ends it" {
    tar -C tree -cf a.tar index blobs
    start_paused n1 finish 1 push --extract a.tar touched
    ln a.tar second-name
    resume_job
    assert_success
    # The first place is in a member's data, and the second is the type of the first header.
    for offset in 1000000 156; do
        start_paused n1 finish 1 push --extract a.tar changed
        flip_byte a.tar $offset
        resume_job
        assert_failure 2
        assert_output --partial 'a.tar: changed while it was being sent'
        assert [ ! -e hosts/n1/changed/index ]
    done
}
