# Completion of relaycp for bash.
# shellcheck shell=bash

_relaycp_options() {
    local lists='--hosts --hostfile --exclude --rsh --launcher --selector --namespace --container --help'
    local jobs="$lists --user --sudo --control --agent --local --transport --interface --ports
        --traffic-class --service-level --timeout --fail-fast --failed-hosts --json --quiet --verbose"
    local blocks="$jobs --bwlimit --block-size --threads --memory --compress --no-encrypt --stats --progress"
    local patterns='--ignore --include --ignore-from --from0'
    local rsync='--archive --recursive --checksum --partial'
    local trees="$blocks $patterns $rsync --files-from --schedule --from --delete --follow-links --quick
        --read-on-hosts --sums --hf-cache --connections"
    local writing='--dry-run --atomic --wait --no-sync'

    case $1 in
    push) echo "$trees $writing --extract --write-sums --copy-dest --link-dest --delta-from --inplace --sparse" ;;
    pipe) echo "$blocks --schedule --from --fold" ;;
    gather) echo "$blocks $writing $patterns $rsync --follow-links --quick --merge" ;;
    allgather) echo "$blocks $writing $patterns" ;;
    repair) echo "$blocks $writing $patterns --sums" ;;
    verify) echo "$trees" ;;
    clean) echo "$jobs" ;;
    run) echo "$jobs --per-host --copy --env --fold --keep-going --no-encrypt" ;;
    probe) echo "$jobs --no-encrypt --pattern --method --size --iterations --window" ;;
    hosts) echo "$lists" ;;
    plan) echo "$lists --schedule --ranks --blocks --open-ended" ;;
    esac
}

_relaycp_hosts() {
    awk -F '[ \t=\r]+' '{ sub(/^[ \t]+/, ""); sub(/#.*/, "") } tolower($1) == "host" {
        for (i = 2; i <= NF; i++) if ($i ~ /^[[:alnum:]_][[:alnum:]_.-]*$/) print $i }' ~/.ssh/config 2>/dev/null
}

# Where it offers nothing, bash offers paths.
_relaycp() {
    local word=$2 option=$3 subcommand=${COMP_WORDS[1]} offer=() index

    [[ $option != = ]] || option=${COMP_WORDS[COMP_CWORD - 2]}
    COMPREPLY=()
    for ((index = 2; index < COMP_CWORD; index++)); do
        [[ ${COMP_WORDS[index]} != -- ]] || option='(operand)'
    done
    [[ $3 != -- || $subcommand != @(pipe|run) ]] || option='(program)'
    case $COMP_CWORD:$option in
    1:*) offer=(-W 'push pipe gather allgather verify repair clean run probe hosts plan --help --version') ;;
    *:'(operand)') ;;
    *:'(program)') offer=(-c) ;;
    *:-w | *:--hosts | *:-x | *:--exclude)
        offer=(-W "$(_relaycp_hosts)" -P "${word%"${word##*[,@]}"}")
        word=${word##*[,@]}
        ;;
    *:-l | *:--user) offer=(-u) ;;
    *:-e | *:--rsh | *:--from) offer=(-c) ;;
    *:--launcher) offer=(-W 'auto ssh slurm kubectl docker podman') ;;
    *:--control) offer=(-W 'stdio forward') ;;
    *:--transport) offer=(-W 'auto tcp tunnel verbs fabric') ;;
    *:--schedule) offer=(-W 'auto chain tree binomial sequential') ;;
    *:--pattern) offer=(-W 'mesh ring gather broadcast') ;;
    *:--method) offer=(-W 'msg rma') ;;
    *) [[ $word != -* ]] || offer=(-W "$(_relaycp_options "$subcommand")") ;;
    esac
    ((${#offer[@]} == 0)) || mapfile -t COMPREPLY < <(compgen "${offer[@]}" -- "$word")
}

complete -o default -F _relaycp relaycp
