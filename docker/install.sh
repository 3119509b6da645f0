#!/bin/sh
# Installs Stillheart from /src into the Python $1, with the extras $2, and compiles its kernels.
set -eu
copy=$(mktemp -d)
cp -r /src/. "$copy"
"$1" -m pip install --no-cache-dir "$copy${2:-}"
rm -r "$copy"

# Numba's cache notes each source file's time to the nanosecond, and an image layer keeps only seconds.
package=$("$1" -c 'import stillheart; print(stillheart.__path__[0])')
find "$package" -name '*.py' -exec touch -d @1700000000 {} +
"$1" -m compileall -q "$package"
"$1" -c 'from stillheart.gadgets.hosts.warmup import warm_up; warm_up()'
chmod -R a+rwX "$NUMBA_CACHE_DIR"
