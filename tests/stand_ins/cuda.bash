# Builds cuda.c, which plays the CUDA driver, in the folder $CUDA_STAND_IN.
# shellcheck shell=bash

# For setup_file.
build_cuda_stand_in() {
    export CUDA_STAND_IN=$BATS_FILE_TMPDIR
    cc -shared -fPIC -O2 -D_GNU_SOURCE -I"$PROJECT" -Wl,-soname,libcuda.so.1 -o "$CUDA_STAND_IN/libcuda.so.1" \
        "$PROJECT/tests/stand_ins/cuda.c" -pthread
}
