# Tests on a Soft-RoCE device. They run inside tests/tools/rdma-vm, where everything is slow.
# shellcheck shell=bash disable=SC2034

load "$(realpath "${BASH_SOURCE[0]%/*}/../e2e/common.bash")"

PATIENCE=120
DEVICE=(--interface rdma0 --timeout "$PATIENCE")

packets_sent() { cat "/sys/class/infiniband/$1/ports/1/hw_counters/sent_pkts"; }

setup() {
    enter_work_folder
    packets_before=$(packets_sent rxe0)
}

# A packet holds at most 4 KiB, so a quiet fallback to TCP fails this.
assert_crossed_the_device() {
    local packets=$(($(packets_sent rxe0) - packets_before))
    ((packets >= $1 / 4096)) || fail "$packets packets cannot have carried $1 bytes"
    packets_before=$(packets_sent rxe0)
}
