#!/usr/bin/env bats
# The guide's commands that need conda, Docker, Kubernetes or PyTorch. See tests/e2e/lab_guide.bats.
# shellcheck disable=SC2016,SC2030,SC2031,SC2034,SC2154

load common
load containers
load ../e2e/guide

setup() {
    require_root
    enter_work_folder
}

teardown() {
    ((EUID == 0)) || return 0
    cd /
    "${STOP:-true}" down
    rm -rf "${VENV:-}"
    leave_work_folder
}

start_cluster() {
    STOP=lab
    start_lab 4
    share_home
    cd "$(home head)" || return
}

# start_engine ENGINE
start_engine() {
    export LAB=guide$$
    STOP=machine
    start_machine "$1"
    cd "$(machine dir)" || return
}

# No route leads out of the lab, so micromamba plays conda from outside, and writes to the head's /srv.
@test "a conda environment" {
    start_cluster
    guide_block 'A conda environment or venv' 2 >steps
    unshare --mount sh -ec 'mount --bind "$1" /srv; $2 -q --always-copy --override-channels -c conda-forge' - \
        "$(srv head)" "$(sed -n 's/^conda /micromamba /p' steps)"
    run -0 at_home "$(sed '/^conda /d' steps)"
    assert_line --regexp '^node\[1-4\]: Python 3\.12\.'
    assert_everywhere "$(srv head)/envs/conda/lib/python3.12/os.py" envs/conda/lib/python3.12/os.py
    run -0 lab run node3 envs/conda/bin/pip --version
    assert_output --partial 'from /srv/envs/conda/'
}

# The host shares its engine with the launcher, so the image is removed once it has been saved.
@test "a container image" {
    start_engine docker
    machine run docker tag localhost/busybox app
    echo n1 >hosts
    guide_block 'A container image' 1 |
        sed 's/ -H / --local homes&/; s/docker save app/& >saved \&\& docker rmi app >\&2 \&\& cat saved/' >steps
    run -0 machine run sh -e steps
    assert_line 'n1: Loaded image: app:latest'
    machine run docker run --rm --network none app true
}

@test "pods" {
    start_engine kubernetes
    for pod in trainer-{0,1}; do
        machine run kubectl run "$pod" --image localhost/busybox --image-pull-policy Never --labels app=trainer \
            --overrides '{"spec": {"nodeName": "machine"}}'
    done
    machine run kubectl wait --for condition=Ready --timeout 120s pod -l app=trainer
    make_folder model
    guide_block 'Pods' 1 >steps
    run -0 machine laptop sh -e steps
    assert_line trainer-1
    for pod in trainer-{0,1}; do assert_folder_in model machine run kubectl exec --quiet "$pod" --; done
}

@test "weights from Python" {
    start_cluster
    mkdir -p /var/cache/relaycp-tests
    VENV=$(mktemp -d -p /var/cache/relaycp-tests)
    chmod 755 "$VENV"
    "$PROJECT/tests/tools/torch-env" "$VENV" "$BUILD"/release/relaycp-*_x86_64.whl
    guide_block 'Weights from Python' 1 >train.py
    lab run head "$VENV/bin/python" -c 'import torch
torch.save({"weight": torch.full((4096, 4096), 0.5), "bias": torch.zeros(4096)}, "/home/lab/weights.pt")'
    SETTINGS=("PATH=$VENV/bin:/usr/bin:/bin")
    run -0 follow 'Weights from Python' 2
    assert_line 'node[1-4]: 8388608.0'
}
