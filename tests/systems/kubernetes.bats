#!/usr/bin/env bats
# A real Kubernetes. The launcher is a laptop, which reaches the API server but no pod.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load ../e2e/common
load containers

kubectl() { machine run kubectl "$@"; }
on_laptop() { machine laptop relaycp "$@"; }

# make_pod NAME IMAGE APP [JQ_FILTER]: the filter changes the pod's description.
make_pod() {
    jq -n --arg name "$1" --arg image "localhost/$2" --arg app "$3" '
        {apiVersion: "v1", kind: "Pod", metadata: {name: $name, labels: {app: $app}},
         spec: {nodeName: "machine", terminationGracePeriodSeconds: 1,
                containers: [{name: "main", image: $image, imagePullPolicy: "Never"}]}} | '"${4:-.}" |
        kubectl create -f - >/dev/null
}

await_pods() { kubectl wait --for condition=Ready --timeout 120s pod "$@" >/dev/null; }

# assert_in_pods FOLDER POD...
assert_in_pods() {
    local pod
    for pod in "${@:2}"; do assert_folder_in "$1" kubectl exec --quiet "$pod" -- || return; done
}

assert_no_data() { kubectl exec "$@" -- test ! -e /data; }

# count_traffic COMMAND...: runs it, and sets `sent` and `received` to the laptop's bytes.
count_traffic() {
    local before after
    read -ra before < <(machine traffic)
    run -0 "$@"
    read -ra after < <(machine traffic)
    sent=$((after[0] - before[0])) received=$((after[1] - before[1]))
    echo "the laptop sent $sent bytes and received $received"
}

# Packets have headers, and each login costs a little, but a second copy would cost more.
assert_one_copy() { ((sent > $1 && sent < $1 * 3 / 2)); }

limit_laptop() { machine laptop tc qdisc replace dev eth0 root tbf rate "$1" burst 256kb latency 1s; }

# isolate_pods on|off
isolate_pods() {
    machine run ip -json link show master cni0 |
        jq -r --arg state "$1" '.[] | "link set \(.ifname) type bridge_slave isolated \($state)"' |
        machine run ip -batch -
}

setup_file() {
    ((EUID == 0)) || return 0
    export LAB=pods$$
    start_machine kubernetes
    make_pod worker-0 busybox worker
    make_pod worker-1 debian worker
    make_pod worker-2 busybox worker
    await_pods -l app=worker
}

teardown_file() { [[ -z ${LAB:-} ]] || machine down; }

setup() {
    require_root
    enter_work_folder
    cd "$(machine dir)" || return
    make_folder folder
}

teardown() {
    ((EUID == 0)) || return 0
    local left pod
    eventually machine_is_idle || left=$(job_processes)
    limit_laptop 10gbit
    kubectl delete pods --all-namespaces -l app!=worker --now >/dev/null
    for pod in worker-{0..2}; do kubectl exec "$pod" -- rm -rf /data; done
    find "$(machine dir)" -mindepth 1 -maxdepth 1 ! -name bin -exec rm -r {} +
    leave_work_folder
    assert_equal "left on the machine: $left" "left on the machine: "
}

@test "three pods, of BusyBox and Debian, get a folder through a selector" {
    make_pod other busybox other
    await_pods other
    run -0 on_laptop push --selector app=worker folder /data/
    assert_in_pods folder worker-{0..2}
    assert_no_data other
    run -0 on_laptop hosts --selector 'app in (worker, other), app != none'
    assert_output $'other\nworker-0\nworker-1\nworker-2'
}

@test "pods can be named, and left out of a selector" {
    run -0 on_laptop push --selector app=worker -x worker-1 folder /data/
    assert_in_pods folder worker-{0,2}
    assert_no_data worker-1
    run -0 on_laptop push --launcher kubectl -w 'worker-[0-2]' folder /data/
    assert_in_pods folder worker-{0..2}
}

@test "--namespace and --container pick where the copy goes" {
    kubectl create namespace team
    make_pod worker-0 busybox pair '.metadata.namespace = "team" |
        .spec.containers += [.spec.containers[0] | .name = "second"]'
    await_pods -n team worker-0
    run -0 on_laptop push --namespace team --selector app=pair --container second folder /data/
    assert_folder_in folder kubectl exec -n team -c second worker-0 --
    assert_no_data -n team -c main worker-0
    refute_output --partial warning
    run -0 on_laptop hosts --namespace team --selector app=pair
    assert_line --partial 'warning: worker-0 has several containers, and the first, main, is entered'
    run -0 on_laptop push --namespace team -w worker-0 folder /data/
    assert_folder_in folder kubectl exec -n team -c main worker-0 --
    assert_no_data worker-0
    kubectl annotate -n team pod worker-0 kubectl.kubernetes.io/default-container=second
    run -0 on_laptop verify --namespace team --selector app=pair folder /data/
    refute_output --partial warning
    run -1 on_laptop push --container second -w worker-0 folder /data/
    assert_output --regexp '^failed +worker-0 .*container second is not valid for pod worker-0$'
}

@test "a nameless user and a read-only root need only some folder that can hold the agent" {
    local confined='.spec.volumes = [{name: "data", emptyDir: {}}, {name: "tmp", emptyDir: {}}] |
        .spec.containers[0] += {securityContext: {runAsUser: 1234, runAsGroup: 1234},
                                volumeMounts: [{name: "data", mountPath: "/data"}]}'
    local read_only="$confined | .spec.containers[0].securityContext.readOnlyRootFilesystem = true"
    make_pod nameless debian good "$confined"
    make_pod with-tmp busybox good "$read_only"' | .spec.containers[0].volumeMounts += [{name: "tmp", mountPath: "/tmp"}]'
    make_pod with-cache debian good "$read_only"' | .spec.containers[0].env = [{name: "XDG_CACHE_HOME", value: "/data"}]'
    # All that these can write besides is /dev/shm, which is noexec.
    make_pod bare-0 busybox bare "$read_only"
    make_pod bare-1 debian bare "$read_only"
    await_pods -l 'app in (good, bare)'
    run -0 on_laptop push --selector app=good folder /data/
    assert_in_pods folder nameless with-tmp with-cache
    run -1 on_laptop push --selector app=bare folder /data/
    assert_output --regexp '^failed +bare-\[0-1\] +no private folder can hold .*; mount a volume at /tmp, or'
}

@test "with a cold cache the API server carries one agent, and then one copy of a small file" {
    local number size=$((MIB / 2)) agent
    for number in {0..7}; do make_pod "cold-$number" busybox cold; done
    await_pods -l app=cold
    echo data >folder/large
    # The link is slow, so that every pod has been entered while the agent is still on its way.
    limit_laptop 8mbit
    count_traffic on_laptop push --selector app=cold folder /data/
    assert_in_pods folder cold-{0..7}
    agent=$(kubectl exec cold-0 -- sh -c 'cat ~/.cache/relaycp/relaycp-* | wc -c')
    assert_one_copy "$agent"
    random_file folder/large "$size"
    count_traffic on_laptop push --selector app=cold folder /data/
    assert_in_pods folder cold-{0..7}
    assert_one_copy "$size"
}

@test "the API server carries one copy over a fast link or a slow one, and if the first pod is late" {
    local rate size=$((24 * MIB))
    on_laptop push -q --selector app=worker folder /data/
    printf '#!/bin/sh\ncase $* in *worker-0*) sleep 8 ;; esac\nexec kubectl "$@"\n' >late
    chmod +x late
    for rate in 20mbit 10gbit; do
        limit_laptop "$rate"
        random_file folder/large "$size"
        count_traffic on_laptop push -e ./late --selector app=worker folder /data/
        assert_in_pods folder worker-{0..2}
        assert_one_copy "$size"
        ((received < size / 10))
    done
}

@test "pods that cannot reach each other get a copy each, with a warning" {
    isolate_pods on
    run on_laptop push --selector app=worker folder /data/
    isolate_pods off
    assert_success
    assert_line --partial 'no other host could be reached, so the launcher sent to each'
    assert_in_pods folder worker-{0..2}
}

@test "a launcher that has a route to the pods connects to them directly" {
    run -0 machine run relaycp push --selector app=worker folder /data/
    assert_output --regexp '^ok +worker-\[0-2\] .* over tcp\)$'
    assert_in_pods folder worker-{0..2}
}

@test "a selector leaves out the pods that have ended, and fails for those yet to start" {
    make_pod running busybox mixed
    make_pod complete busybox mixed '.spec.restartPolicy = "Never" | .spec.containers[0].command = ["true"]'
    make_pod failed busybox mixed '.spec.restartPolicy = "Never" | .spec.containers[0].command = ["false"]'
    make_pod leaving busybox mixed '.spec.terminationGracePeriodSeconds = 200 |
        .spec.containers[0].command = ["sh", "-c", "until [ -e /end ]; do sleep 0.2; done"]'
    await_pods running leaving
    kubectl delete pod leaving --wait=false
    kubectl wait --for 'jsonpath={.status.phase}=Succeeded' pod complete
    kubectl wait --for 'jsonpath={.status.phase}=Failed' pod failed
    run -0 on_laptop push --selector app=mixed folder /data/
    assert_line 'relaycp: warning: --selector leaves out pods that have ended or are ending: complete, failed, leaving'
    assert_in_pods folder running
    assert_no_data leaving

    make_pod no-node busybox mixed 'del(.spec.nodeName)'
    make_pod no-image absent mixed
    run -1 on_laptop push --selector app=mixed folder /data/
    assert_line --regexp '^ok +running '
    assert_line --regexp '^failed +no-node +the pod is Pending, and has no node yet$'
    assert_line --regexp '^failed +no-image +the container is not running$'

    kubectl delete pod running no-node no-image --now
    run -2 on_laptop push --selector app=mixed folder /data/
    assert_output --partial 'every pod that matches has ended or is ending: complete, failed, leaving'
    run -1 on_laptop push --launcher kubectl -w complete folder /data/
    assert_output --regexp '^failed +complete .*completed pod'
    # The pod may end before touch has.
    kubectl exec leaving -- touch /end || true
}

@test "a missing pod, and images with no sh, cost only those pods" {
    make_pod bare-0 no-shell bare
    make_pod bare-1 no-shell bare
    await_pods -l app=bare
    run -1 on_laptop push --selector app=bare -w worker-0,missing folder /data/
    assert_line --regexp '^failed +bare-\[0-1\] +the container has no sh, '
    assert_line --regexp '^failed +missing .*pods "missing" not found$'
    assert_in_pods folder worker-0
}

@test "a missing kubectl, and an API server that is down or refuses, are told apart" {
    local -A reasons=(
        ['env PATH=/nowhere kubectl']='kubectl.*: No such file or directory'
        ['kubectl --server https://127.0.0.1:1']='connection to the server 127.0.0.1:1 was refused'
        ['kubectl --token wrong']='You must be logged in to the server'
        ['kubectl --context guest']='is forbidden: User "guest" cannot')
    local command
    for command in "${!reasons[@]}"; do
        run -2 on_laptop push -e "$command" --selector app=worker folder /data/
        assert_output --regexp "^relaycp: --selector app=worker: .*${reasons[$command]}"
        run -1 on_laptop push -e "$command" --launcher kubectl -w worker-0 folder /data/
        assert_output --regexp "^failed +worker-0 .*${reasons[$command]}"
    done
    run -2 machine laptop env PATH=/srv/bin relaycp push --selector app=worker folder /data/
    assert_output 'relaycp: --selector app=worker: cannot run kubectl: No such file or directory'
}

@test "an API server that does not answer is given up at --timeout" {
    machine run pkill -STOP -x kube-apiserver
    run on_laptop push --timeout 2 --selector app=worker folder /data/
    local selected="$status $output"
    run on_laptop push --timeout 2 --launcher kubectl -w worker-0 folder /data/
    machine run pkill -CONT -x kube-apiserver
    assert_regex "$selected" '^2 .*kubectl did not finish within 2 s'
    assert_regex "$status $output" '^1 failed +worker-0 +the login got no further for 2 s'
}

@test "the role in the docs is enough" {
    sed -n 's/^    kubectl \(create role .*\)/\1/p' "$PROJECT/docs/containers.md" | xargs "$PROJECT/tests/tools/lab-containers" run kubectl
    kubectl create rolebinding relaycp --role relaycp --user guest
    run on_laptop push -e 'kubectl --context guest' --selector app=worker folder /data/
    kubectl delete rolebinding relaycp
    assert_success
    assert_in_pods folder worker-{0..2}
}

@test "a selector that is wrong or matches nothing is an error, and never an option" {
    run -2 on_laptop push --selector app=none folder /data/
    assert_output 'relaycp: --selector app=none: no pod matches in kubectl'\''s current namespace; --namespace names another'
    run -2 on_laptop push --selector ' ' folder /data/
    assert_output 'relaycp: --selector names no label'
    run -2 on_laptop push --selector=--all-namespaces folder /data/
    assert_output --partial 'Invalid value: "--all-namespaces"'
    run -2 on_laptop push --namespace=--all-namespaces --selector app=worker folder /data/
    assert_output --partial 'no pod matches'
    run -1 on_laptop push --container=--help -w worker-0 folder /data/
    assert_output --partial 'container --help is not valid'
    assert_no_data worker-0
}

@test "a pod that is deleted during a push costs only that pod" {
    local number victim
    for number in {0..3}; do make_pod "group-$number" busybox group; done
    await_pods -l app=group
    random_file folder/large $((12 * MIB))
    mkfifo feed
    start_job laptop push -v --selector app=group --from 'cat feed' /data/copy
    exec 4>feed
    head -c $((6 * MIB)) folder/large >&4
    for number in {0..3}; do
        eventually kubectl exec "group-$number" -- sh -c 'find /data -size +1024k | grep -q .'
    done
    # The others get their blocks through this one.
    victim=$(sed -n 's/^relaycp: \(group-.\): reaches the launcher.*/\1/p' out | head -1)
    kubectl delete pod "$victim" --now
    tail -c +$((6 * MIB + 1)) folder/large >&4
    exec 4>&-
    await_job
    assert_failure 1
    assert_line --regexp "^failed +$victim +lost the connection"
    for number in {0..3}; do
        [[ group-$number == "$victim" ]] || kubectl exec "group-$number" -- cat /data/copy | cmp - folder/large
    done
}

@test "Ctrl-C and SIGKILL leave no process in the pods" {
    local signal
    for signal in INT KILL; do
        start_job laptop run --selector app=worker -- sh -c 'sleep 1234; :'
        eventually commands_run 3
        signal_job "$signal"
        await_job
        assert_failure
        eventually machine_is_idle
    done
}

@test "verify, pipe and run work in pods" {
    on_laptop push -q --selector app=worker folder /data/
    run -0 on_laptop verify --selector app=worker folder /data/
    kubectl exec worker-1 -- sh -c 'echo more >>/data/folder/large'
    run -3 on_laptop verify --selector app=worker folder /data/
    assert_line --regexp 'worker-1 .*folder/large'
    run -0 on_laptop pipe --selector app=worker -- sha256sum <folder/large
    assert_equal "$(grep -c "^worker-.: $(sha256sum <folder/large)" <<<"$output")" 3
    run -0 on_laptop run --selector app=worker -- sh -c 'echo "$RELAYCP_RANK on $(cat /etc/hostname)"'
    assert_line --regexp ': 2 on worker-2$'
}
