#!/usr/bin/env bats
# Random trees are pushed over random older versions, with random options and kills, and must end as
# rsync leaves them. FIRST_SEED and SEEDS choose other cases, and more.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

# Each file's checksum, and each link's target, with its path.
contents() {
    (cd "$1" && find . -name '.relaycp-*' -prune -o -type f -exec xxh128sum {} + 2>/dev/null)
    find "$1" -name '.relaycp-*' -prune -o -type l -printf '%l <- %P\n'
}

# Hard links and attributes are left to rsync's own comparison.
describe() {
    contents "$1" | sort
    find "$1" -printf '%P %y %m\n' | sort
    find "$1" ! -type d -printf '%P %T@\n' | sort
}

# `common` has the options that choose files, `older` those that only save work, and `own` the rest.
choose_options() {
    local schedules=(chain tree binomial) patterns=('*.log' cache/ /a 'b/*' 'c/***') reuses=(--copy-dest --link-dest)
    common=() older=() own=(--schedule "${schedules[RANDOM % 3]}" --block-size "$((4 << RANDOM % 3 * 2))K")
    ((RANDOM % 3 == 0)) || common+=(--delete)
    ((RANDOM % 4)) || common+=(--include "${patterns[RANDOM % 5]}" --ignore '?')
    ((RANDOM % 3)) || common+=(--ignore "${patterns[RANDOM % 5]}")
    printf '%s\0' "+ ${patterns[RANDOM % 5]}" "${patterns[RANDOM % 5]}" 'd e' >patterns
    ((RANDOM % 4)) || common+=(--from0 --ignore-from patterns)
    ((RANDOM % 2)) || older=("${reuses[RANDOM % 2]}" "$PWD/older")
    ((RANDOM % 2)) || own+=(--delta-from old)
    ((RANDOM % 3)) || own+=(--sparse)
    case $((RANDOM % 5)) in
    0 | 1) own+=(--atomic) ;;
    2) own+=(--inplace) ;;
    esac
    ((RANDOM % 4 == 0)) || own+=(--no-sync)
    operands=(new/ dest/new) top=
    case $((RANDOM % 5)) in
    0 | 1) operands=(new dest) top=/new ;;
    2) list_some_files ;;
    esac
}

list_some_files() {
    local name names
    mapfile -d '' names < <(find new -mindepth 1 -printf '%P\0' | sort -z)
    for name in "${names[@]}"; do
        if [[ -d new/$name && ! -L new/$name ]] && ((RANDOM % 2)); then name+=/; fi
        ((RANDOM % 2)) || printf '%s\0' "$name"
    done >list
    # rsync would take an absent DEST for the new name of a list's only file.
    mkdir -p {hosts/n3,fresh}/dest/new
    common=(--from0 --files-from list "${common[@]}")
    ((RANDOM % 2)) || common+=(-r)
}

# Kills n2's agent at a random one of its calls that change the disk, or the launcher at a send.
killed_push() {
    local calls=(pwrite64 pwrite64 '/^rename' '/^rename' unlinkat utimensat '/^(mkdir|link|symlink)' '/chmod')
    local tracer="strace -f -o /dev/null -e 'inject=${calls[RANDOM % 8]}:signal=KILL:when=$((1 + RANDOM % 5))'"
    if ((RANDOM % 4)); then
        wrap_host n2 "$tracer"
        on 3 push -q --agent ./agent "${own[@]}" "${common[@]}" "${operands[@]}" || true
    else
        ASAN_OPTIONS+=:detect_leaks=0 "${AS[@]}" strace -o /dev/null -e "inject=sendmsg:signal=KILL:when=$((3 + RANDOM % 20))" \
            relaycp push --local hosts -w 'n[1-3]' -q "${own[@]}" "${common[@]}" "${operands[@]}" || true
    fi
    eventually no_process_left
}

# rsync_to HOME OPTION...: with incremental recursion, rsync can hang on a hard link that it cannot make.
rsync_to() {
    rsync -aHAX --no-inc-recursive --modify-window=-1 "${@:2}" "${common[@]/--ignore/--exclude}" \
        "${operands[0]}" "$1/${operands[1]}"
}

by_rsync() { rsync_to "$1" --sparse --ignore-times "${older[@]}"; }

# Even in rsync's own result, its dry run lists folders that an ignored file keeps from deletion.
left_to_do() { rsync_to "$1" --dry-run --checksum --itemize-changes; }

run_case() {
    local host older_before rsync_status=0
    RANDOM=$1
    "$PROJECT/tests/tools/random-tree" "$1" new old
    choose_options
    own+=("${older[@]}")
    echo "seed $1: ${own[*]} ${common[*]} ${operands[*]}"
    [[ -z $top ]] || mkdir older
    cp -a old "older$top"
    # n3 starts with nothing.
    mkdir -p {hosts/n{1,2,3},by-rsync,fresh}/dest
    for host in hosts/n1 hosts/n2 by-rsync; do cp -a old "$host/dest/new"; done
    become_user
    for host in by-rsync fresh; do
        # rsync may stumble over what it is replacing, and then gets through at the second try.
        by_rsync "$host" || by_rsync "$host" 2>>refusals || rsync_status=$?
    done
    # Unless it is root, rsync cannot always fill a read-only folder, and then gives nothing to compare with.
    if ((EUID != 0)) && grep -qs 'Permission denied' refusals; then return; fi

    older_before=$(describe older)
    killed_push
    [[ ${own[*]} == *--inplace* ]] ||
        assert_equal "$(comm -23 <(contents hosts/n2/dest/new | sort) <({ contents old && contents new; } | sort))" ''

    run on 3 push -q "${own[@]}" "${common[@]}" "${operands[@]}"
    if ((rsync_status != 0)); then
        assert_failure 1
        assert_output --partial 'is a folder that is not empty'
        return
    fi
    assert_success
    for host in n1:by-rsync n2:by-rsync n3:fresh; do
        diff <(describe "${host#*:}/dest/new") <(describe "hosts/${host%:*}/dest/new")
        assert_equal "$(left_to_do "hosts/${host%:*}")" "$(left_to_do "${host#*:}")"
    done
    assert_equal "$(describe older)" "$older_before"
    assert_nothing_hidden
    ((++compared))
}

@test "after a kill, a push of a random tree over an older one ends as rsync does" {
    compared=0
    for ((seed = ${FIRST_SEED:-1}; seed < ${FIRST_SEED:-1} + ${SEEDS:-15}; seed++)); do
        mkdir "$WORK/files/$seed"
        cd "$WORK/files/$seed"
        run_case "$seed"
    done
    # The rest are those that both tools refuse.
    ((compared * 2 > ${SEEDS:-15}))
}
