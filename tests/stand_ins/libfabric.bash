# Puts libfabric.c, which plays providers that need hardware, in place of libfabric.
# shellcheck shell=bash disable=SC2034

# For setup_file.
build_stand_in() {
    export STAND_IN=$BATS_FILE_TMPDIR
    cc -shared -fPIC -D_GNU_SOURCE -o "$STAND_IN/libfabric.so.1" "$PROJECT/tests/stand_ins/libfabric.c"
}

use_stand_in() {
    REAL_LIBFABRIC=/usr/lib/$(cc -print-multiarch)/libfabric.so.1
    export REAL_LIBFABRIC LD_LIBRARY_PATH=$STAND_IN
}

# Makes `on` run where sysfs shows a Slingshot device, so that auto takes cxi.
show_slingshot() {
    require_root
    AS=(unshare --mount sh -ec 'mount -t tmpfs none /sys/class; mkdir -p /sys/class/cxi/cxi0; exec "$@"' -)
}
