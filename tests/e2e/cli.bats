#!/usr/bin/env bats
# Host lists, plans, help, and wrong usage.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

@test "hosts joins its sources in order, drops repeats and excludes" {
    printf 'b\nc\n' >file
    run -0 --separate-stderr relaycp hosts -w 'a[1-3]' -H file -H - -w b -x a2 -x 'z,c' <<<'d slots=4'
    assert_output $'a1\na3\nb\nd'
}

@test "PBS_NODEFILE and then WCOLL are the defaults" {
    printf 'pbs\npbs\n' >pbs
    echo wcoll >wcoll
    assert_equal "$(PBS_NODEFILE=pbs WCOLL=wcoll relaycp hosts)" pbs
    assert_equal "$(WCOLL=wcoll relaycp hosts)" wcoll
    assert_equal "$(WCOLL=wcoll relaycp hosts -w named)" named
    WCOLL=absent bad_usage 'WCOLL: absent: No such file' hosts
    bad_usage 'no hosts' hosts
}

@test "a host file gives the same hosts however it was saved" {
    printf '\xef\xbb\xbfa1\r\n# two\r\n\r\na2  a3' >windows
    iconv -f UTF-8 -t UTF-16LE windows >utf16
    for file in windows utf16; do assert_equal "$(relaycp hosts -H "$file")" $'a1\na2\na3'; done
    printf 'a\0001\000' >unmarked
    bad_usage 'save it as UTF-8' hosts -H unmarked
}

@test "a long host file is read whole, however its bytes arrive" {
    seq -f 'node%g' 9000 >expected
    { printf '\xef\xbb\xbf' && sed 's/$/ # \xf0\x9f\x96\xa5\r/' expected; } >utf8
    iconv -f UTF-8 -t UTF-16BE utf8 >utf16
    paste -sd, expected >one-line
    for file in utf8 utf16 one-line; do
        relaycp hosts -H "$file" | cmp - expected
        dd if="$file" bs=7 status=none | relaycp hosts -H - | cmp - expected
    done
}

@test "a table is refused, with a cure that works" {
    printf 'gate1 frontend,scheduler\nblade[1-2] worker\nvault\n' >genders
    bad_usage "genders: line 1: 'frontend' seems to describe 'gate1'" hosts -H genders
    assert_output --partial "awk '{print \$1}' FILE | relaycp ... -H -"
    WCOLL=genders bad_usage 'WCOLL: genders: line 1: ' hosts
    run -0 relaycp hosts -H - < <(awk '{print $1}' genders)
    assert_output $'gate1\nblade1\nblade2\nvault'
}

@test "a host file that may be a table says how it was read, and a plain list says nothing" {
    for text in 'cpu1 gpu1\ncpu2 gpu2' 'alpha beta\ngamma delta' 'cpu1 gpu1 login spare' 'Our hosts\nn1 n2'; do
        printf '%b\n' "$text" >file
        run -0 --separate-stderr env PBS_NODEFILE=file relaycp hosts
        assert_output "$(xargs -n 1 <file)"
        assert_regex "$stderr" '^relaycp: warning: file: every word was read as a host.* line 1; if .*awk'
    done
    for text in 'n1 n2\nn3 n4 login' 'alpha beta gamma' 'login,gpu1,cpu1' 'alpha\nn1\n192.0.2.1'; do
        printf '%b\n' "$text" >file
        run -0 relaycp hosts -H file
        assert_output "$(tr , ' ' <file | xargs -n 1)"
    done
}

@test "a list of failed hosts reads back whole, also if a host's name is a number" {
    run -1 relaycp clean -e false -w 'a,7,b:2222,8' --interface lo --failed-hosts retry
    assert_equal "$(<retry)" $'a\n7\nb port=2222\n8'
    run -0 --separate-stderr relaycp hosts -H retry
    assert_output $'a\n7\nb:2222\n8'
    assert_regex "$stderr" "'7' on line 2 was read as a host"
}

@test "a huge or binary file in place of a list is refused by name, without being read to its end" {
    truncate -s 100G huge
    truncate -s 200M binary
    for option in '-H' '--sums'; do
        verify=(verify --local hosts -w n1 dest dest)
        [[ $option == -H ]] || unset 'verify[-1]'
        bad_usage 'huge: larger than the limit' "${verify[@]}" "$option" huge
        bad_usage 'binary: holds zero bytes' "${verify[@]}" "$option" binary
        bad_usage '/dev/zero: holds zero bytes' "${verify[@]}" "$option" /dev/zero
        bad_usage 'standard input: line 1: ' "${verify[@]}" "$option" - < <(yes '{"text": 1}')
        bad_usage 'has a line longer than the limit' "${verify[@]}" "$option" - < <(tr '\0' x </dev/zero)
    done
}

@test "a bad host list is refused before any host is started" {
    touch file
    echo '# none' >empty
    echo n1:8 >mpich
    bad_usage "'n[1-', column 5" push --local hosts -w n1 -w 'n[1-' file .
    bad_usage 'limit of 65536' push --local hosts -w 'n[1-9999999999]' file .
    bad_usage "cannot start with '-'" push --local hosts -w n1,-oProxyCommand=x file .
    bad_usage "cannot hold '\$'" push --local hosts -w 'n1,$(id)' file .
    bad_usage 'the host list is empty' push --local hosts -H empty file .
    bad_usage 'no hosts are left' push --local hosts -w n1 -x n1 file .
    bad_usage 'mpich: line 1:' push --local hosts -H mpich file .
}

@test "a bad source or option is refused before any host is started" {
    touch file
    push=(push --local hosts -w n1)
    bad_usage 'absent: No such file or directory' "${push[@]}" file absent .
    bad_usage 'a SOURCE and a DEST' "${push[@]}" file
    bad_usage 'DEST is empty' "${push[@]}" file ''
    bad_usage 'must be the only source' "${push[@]}" file - dest
    bad_usage 'needs a file name' "${push[@]}" - folder/
    bad_usage 'only one thing' "${push[@]}" -H - - dest
    bad_usage 'not from 4K to 16M' "${push[@]}" --block-size 100 file .
    bad_usage 'is not auto, chain' "${push[@]}" --schedule ring file .
    bad_usage 'number of seconds' "${push[@]}" --timeout 0 file .
    bad_usage 'did you mean --delete' "${push[@]}" --del file .
    bad_usage '--merge is not an option of push' "${push[@]}" --merge file .
    bad_usage '--user needs a value' "${push[@]}" file . -l
    bad_usage 'cannot write no/list' "${push[@]}" --failed-hosts no/list file .
    bad_usage 'not a subcommand' shove
}

@test "a mistyped option or subcommand suggests the nearest" {
    bad_usage 'did you mean push?' psuh
    bad_usage 'did you mean verify?' Verfy
    bad_usage 'did you mean --dry-run?' push --dryrun
    bad_usage 'did you mean --schedule?' push --shedule=tree
    bad_usage 'see relaycp push --help' push --colour
}

@test "help opens with an example, and fits 80 columns and 24 lines" {
    for command in '' push pipe gather allgather verify repair clean run probe hosts plan; do
        relaycp $command --help >help
        head -n 1 help | grep -q "^Example: relaycp ${command:-push} .*-"
        assert_equal "$(awk 'length > 80 || NR > 24' help)" ''
        relaycp help $command | cmp - help
    done
}

@test "an include that points the wrong way is found" {
    mkdir -p cmd lib/base transport schedules
    echo '#include "job/job.h"' >lib/base/wrong.c
    run -1 "$PROJECT/tests/tools/layers" .
    assert_output 'lib/base/wrong.c:1: base may not use job'
}

@test "an unreadable source is refused" {
    touch secret
    chmod 0 secret
    become_user
    run -2 on 1 push secret .
    assert_output 'relaycp: secret: Permission denied'
}

@test "plan shows the racks, the launcher's first, and hosts keeps the list's order" {
    printf 'n1 rack=a\nn2 rack=b\nn3 rack=a\nn4\n' >list
    run -0 relaycp hosts -H list
    assert_output $'n1\nn2\nn3\nn4'
    RELAYCP_RACK=B run -0 relaycp plan -H list -k 1 --schedule chain
    assert_output - <<'END'
# rack B: the launcher and n2
# rack a: n[1,3]
# no known rack: n4
launcher>n2:0
n2>n1:0
n1>n3:0
n3>n4:0
END
    echo "$HOSTNAME.example.org rack=b" >>list
    run -0 relaycp plan -H list -x "$HOSTNAME.example.org" -k 1
    assert_line --index 0 '# rack b: the launcher and n2'
    assert_equal "$(relaycp plan -w n1)" 'launcher>n1:0'
    bad_usage 'either hosts or -n' plan -H list -n 4 -k 1
    RELAYCP_RACK=$'\e[2J' bad_usage 'RELAYCP_RACK: ' plan -H list -k 1
}

@test "ranks are numbered as listed, and get their own racks and not the launcher's" {
    printf 'n1 rack=a\nn2 rack=b\nn3 rack=a\nn4\n' >list
    # shellcheck disable=SC2016
    RELAYCP_RACK=c run -0 relaycp run -q --local hosts -H list -- sh -c 'echo $RELAYCP_RANK ${RELAYCP_RACK-none}'
    assert_equal "$(sort <<<"$output")" $'n1: 0 a\nn2: 1 b\nn3: 2 a\nn4: 3 none'
}

@test "--failed-hosts keeps the racks" {
    printf 'n1 rack="Row 1"\nn2 rack=b\n' >list
    run -1 relaycp run --local hosts -H list --failed-hosts failed -- false
    cmp list failed
}

@test "plan prints one line a round" {
    run -0 relaycp plan -n 4 -k 2 --schedule chain
    assert_output $'0>1:0\n0>1:1 1>2:0\n1>2:1 2>3:0\n2>3:1'
    run -0 relaycp plan -n 4 -k 2 --schedule binomial
    assert_output $'0>1:0\n0>2:1 1>3:0\n0>1:1 2>3:1 3>2:0'
    assert_equal "$(relaycp plan -n 100 -k 64 --schedule tree | wc -l)" 76
    assert_equal "$(relaycp plan -n 1 -k 5)" ''
    bad_usage 'limit' plan -n 65537 -k 99999999
}

@test "auto takes the chain for few hosts, and the tree for many hosts or few blocks" {
    assert_equal "$(relaycp plan -n 8 -k 1000)" "$(relaycp plan -n 8 -k 1000 --schedule chain)"
    assert_equal "$(relaycp plan -n 500 -k 200 | cksum)" "$(relaycp plan -n 500 -k 200 --schedule tree | cksum)"
    assert_equal "$(relaycp plan -n 16 -k 10)" "$(relaycp plan -n 16 -k 10 --schedule tree)"
}

options_in_manual() { grep '^\.It Fl' "$PROJECT/man/$1.1" | grep -oP 'Fl \K-[a-z0-9-]+' | sed 's/^/-/' | sort -u; }

@test "each subcommand has a page, with examples first, and with the options that its help has" {
    relaycp --version | grep -E '^relaycp [0-9]+\.[0-9]+\.[0-9]+$'
    options_in_manual relaycp >shared
    for command in $(subcommands); do
        head -n 45 "$PROJECT/man/relaycp-$command.1" | grep -q "^relaycp $command "
        options_in_help "$command" | sort | tee -a all >help
        options_in_manual "relaycp-$command" >own
        assert_equal "$command lacks: $(sort -u own shared | comm -13 - help)" "$command lacks: "
        assert_equal "$command invents: $(comm -23 own help)" "$command invents: "
    done
    assert_equal "$(sort -u all | comm -13 - shared)" ''
    (($(wc -l <shared) > 20))
}

# bats test_tags=large
@test "the program needs only glibc and libcrypto" {
    assert_equal "$(readelf -d "$BUILD/relaycp" | grep -oP 'NEEDED.*\[\K[^.]+' | grep -v ^ld- | sort | xargs)" 'libc libcrypto'
}

# bats test_tags=large
@test "plain make names what is missing, and installs nothing" {
    mkdir shadow
    echo '#error' >shadow/jansson.h
    run ! make -C "$PROJECT" BUILD="$PWD/build" CPPFLAGS="-I$PWD/shadow"
    assert_line 'The build lacks: libjansson-dev'
    [[ ! -e build ]]
}
