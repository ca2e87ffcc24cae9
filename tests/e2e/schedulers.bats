#!/usr/bin/env bats
# The hosts of LSF and Grid Engine jobs. The tests set the variables, since LSF cannot be had.
# tests/systems/grid_engine.bats runs a real Grid Engine.

load common

@test "each of LSF's three lists gives the hosts, once each" {
    printf '%s\n' b b a.example.org >slots
    assert_equal "$(LSB_MCPU_HOSTS='b 2 a.example.org 1 b 16 ' relaycp hosts)" $'b\na.example.org'
    assert_equal "$(LSB_DJOB_HOSTFILE=slots relaycp hosts)" $'b\na.example.org'
    assert_equal "$(LSB_HOSTS='b b a.example.org' relaycp hosts)" $'b\na.example.org'
    assert_equal "$(LSB_MCPU_HOSTS='a 1 b 1' LSB_HOSTS=a relaycp hosts)" $'a\nb'
    assert_equal "$(LSB_MCPU_HOSTS='' LSB_HOSTS=a relaycp hosts)" a
}

@test "Grid Engine's host file gives the hosts, once each" {
    printf '%s\n' 'n1 2 all.q@n1 UNDEFINED' 'n2 1 all.q@n2 0,0:0,1' 'n1 4 gpu.q@n1 <NULL>' >table
    echo data >file
    PE_HOSTFILE=table relaycp push -q --local hosts file copy
    assert_copies 2 file copy
    assert_equal "$(ls hosts)" $'n1\nn2'
}

@test "options, and the variables that a user sets, come before the job's hosts" {
    echo 'job 1 all.q@job UNDEFINED' >table
    echo wcoll >wcoll
    assert_equal "$(LSB_MCPU_HOSTS='a 1 b 1' relaycp hosts -x a)" b
    assert_equal "$(LSB_MCPU_HOSTS='job 1' PE_HOSTFILE=table relaycp hosts -w named)" named
    assert_equal "$(LSB_MCPU_HOSTS='job 1' PE_HOSTFILE=table WCOLL=wcoll relaycp hosts)" wcoll
}

@test "a damaged list is an error that names its variable" {
    run -2 env LSB_MCPU_HOSTS='a 1 b' relaycp hosts
    assert_output "relaycp: LSB_MCPU_HOSTS: no count of slots follows 'b'"
    run -2 env LSB_MCPU_HOSTS='a b' relaycp hosts
    assert_output "relaycp: LSB_MCPU_HOSTS: no count of slots follows 'a'"
    run -2 env LSB_MCPU_HOSTS='-oProxyCommand=x 1' relaycp hosts
    assert_output --regexp "^relaycp: LSB_MCPU_HOSTS: .* cannot start with '-'"
    run -2 env PE_HOSTFILE=absent LSB_HOSTS= relaycp hosts
    assert_output --regexp '^relaycp: PE_HOSTFILE: .*absent: No such file'
    : >empty
    run -2 env PE_HOSTFILE=empty relaycp hosts
    assert_output 'relaycp: the host list is empty'
}
