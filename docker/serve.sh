#!/bin/sh
# Starts the server for a scanner. FIRE gives the path of a log file as the only argument.
# A chroot that is exported from the image has none of its ENV, and without these the kernels would compile again.
export NUMBA_CACHE_DIR=/opt/stillheart-cache NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma
export PATH="/opt/stillheart/bin:$PATH"
if [ $# -gt 0 ]; then
    mkdir -p "$(dirname "$1")" && exec >>"$1" 2>&1
fi
exec stillheart serve --host 0.0.0.0 --port 9002 --set bits=12
