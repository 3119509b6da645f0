#!/bin/sh
# Installs Stillheart from /src into the Python $1, with the extras $2, and compiles its kernels.
set -eu
copy=$(mktemp -d)
cp -r /src/. "$copy"
"$1" -m pip install --no-cache-dir "$copy${2:-}"
rm -r "$copy"

"$1" -c 'from stillheart.gadgets.hosts.warmup import warm_up; warm_up()'
chmod -R a+rwX "$NUMBA_CACHE_DIR"
