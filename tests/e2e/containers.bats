#!/usr/bin/env bats
# --launcher kubectl, docker and podman, against a stand-in for those commands.
# tests/systems/kubernetes.bats and containers.bats run the real ones.
# shellcheck disable=SC2016,SC2028

load common

# The stand-in adds its arguments, up to the shell's, to the file `calls`. It answers a query with
# the file `matches`. It runs a command in hosts/NAME, or else the script hosts/NAME.sh if there is one.
setup() {
    local name
    enter_work_folder
    cat >"$WORK/bin/kubectl" <<'END'
#!/bin/bash
options=()
while (($#)) && [[ $1 != sh ]]; do
    options+=("$1")
    [[ $1 == -* ]] || name=$1
    shift
done
echo "${0##*/}$(printf ' <%s>' "${options[@]}")" >>calls
(($#)) || exec cat matches
[[ ! -e hosts/$name.sh ]] || exec sh "hosts/$name.sh"
mkdir -p "hosts/$name"
HOME=$PWD/hosts/$name XDG_CACHE_HOME=$PWD/cache exec "$@"
END
    chmod +x "$WORK/bin/kubectl"
    for name in docker podman; do ln -s kubectl "$WORK/bin/$name"; done
    mkdir hosts
    echo data >file
}

@test "pods that a selector matches get a copy, and each value stays one argument" {
    printf '%s\n' 'n1 Running' 'n2 Running' >matches
    run -0 relaycp push -e 'kubectl --context=lab' --selector '-A, a in (b)' --namespace -n --container '-c $x' file copy
    assert_copies 2 file copy
    run cat calls
    assert_line --index 0 --partial 'kubectl <--context=lab> <get> <pods> <--namespace=-n> <--selector=-A, a in (b)> '
    assert_line 'kubectl <--context=lab> <exec> <-i> <--quiet> <--namespace=-n> <--container=-c $x> <n2> <-->'
}

@test "Docker and Podman get a filter for each label, and the user" {
    echo 'n1 Up 2 hours' >matches
    run -0 relaycp push --launcher docker --selector ',a=b c, -d' -l me file copy
    run -0 relaycp push --launcher podman -l me -w you@n2 file copy
    assert_copies 2 file copy
    run cat calls
    assert_line --index 0 --regexp '^docker <ps> <--all> <[^>]*> <--filter=label=a=b c> <--filter=label=-d>$'
    assert_line --index 1 'docker <exec> <-i> <--user=me> <n1>'
    assert_line --index 2 'podman <exec> <-i> <--detach-keys=> <--user=you> <n2>'
}

@test "a warning names the container that kubectl picks among several, and its -n and -c are explained" {
    printf '%s\n' 'n1 Running' 'n2 Running proxy' 'n3 Running proxy' >matches
    run -0 relaycp hosts --selector app
    assert_output $'relaycp: warning: n2 has several containers, and the first, proxy, is entered; --container names one\nn1\nn2\nn3'
    run -0 relaycp hosts --selector app --container main
    refute_output --partial warning
    bad_usage 'write --namespace or --container' push -n team --selector app file copy/
    bad_usage 'write --namespace or --container' push -c main --selector app file copy/
    echo more >other
    run -0 relaycp push -n --selector app other file copy/
}

@test "a selector leaves out only what has ended, and says so" {
    printf '%s\n' 'a Running' 'b Pending' 'c Unknown' 'd Succeeded' 'e Failed' 'f Terminating' >matches
    run -0 --separate-stderr relaycp hosts --selector app
    assert_output $'a\nb\nc'
    # shellcheck disable=SC2154
    assert_equal "$stderr" 'relaycp: warning: --selector leaves out pods that have ended or are ending: d, e, f'
    printf 'old%s Exited (0) 2 days ago\n' {1..8} >matches
    run -2 relaycp hosts --launcher docker --selector app
    assert_output --partial 'every container that matches has ended or is ending: old1, old2, old3, old4, old5 and 3 more'
    : >matches
    run -2 relaycp hosts --selector app -w named
    assert_output --partial "app: no pod matches in kubectl's current namespace; --namespace names another"
    run -2 relaycp hosts --selector app --namespace team
    assert_output 'relaycp: --selector app: no pod matches in the namespace team'
}

@test "a blank selector, and an answer that is not a list of distinct names, are errors" {
    run -2 relaycp hosts --selector ' ,'
    assert_output 'relaycp: --selector names no label'
    [[ ! -e calls ]]
    echo '--help Running' >matches
    run -2 relaycp hosts --selector app
    assert_output --partial "cannot start with '-'"
    echo banner >matches
    run -2 relaycp hosts --selector app
    assert_output --partial "'banner' is not a name and a state"
    printf '%s Up\n' web Web >matches
    run -2 relaycp hosts --launcher docker --selector app
    assert_output --partial "'Web' and another name differ only in letter case"
    rm matches
    run -2 relaycp hosts --selector app
    assert_output 'relaycp: --selector app: cat: matches: No such file or directory'
}

@test "options and hosts that do not suit the launcher are refused before it runs" {
    run -2 relaycp push --launcher kubectl file copy
    assert_output --partial 'name them with -w, -H or --selector'
    run -2 relaycp push --launcher kubectl -w me@pod file copy
    assert_output --partial 'a user does not go with --launcher kubectl'
    run -2 relaycp push --launcher docker -w box:22 file copy
    assert_output --partial 'a port does not go with --launcher docker'
    run -2 relaycp push --launcher docker --namespace ml -w box file copy
    assert_output --partial '--namespace does not go with --launcher docker'
    run -2 relaycp push --launcher kubectl -w --help file copy
    [[ ! -e calls ]]
}

@test "the cause of a failure is found among the command's own words" {
    echo 'printf "the cause\ncommand terminated with exit code 1\n" >&2; exit 1' >hosts/loud.sh
    echo 'echo "command terminated with exit code 137" >&2; exit 137' >hosts/killed.sh
    run -1 relaycp push --launcher kubectl -w loud,killed file copy
    assert_line --regexp '^failed +loud +the cause$'
    assert_line --regexp '^failed +killed +command terminated with exit code 137$'
    echo 'echo "exec failed: exec: \"sh\": executable file not found in \$PATH"; exit 126' >hosts/bare.sh
    run -1 relaycp push --launcher docker -w bare file copy
    assert_output --regexp '^failed +bare +the container has no sh, '
}
