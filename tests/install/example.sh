#!/usr/bin/env bash
# Usage: example.sh BUILD EXAMPLE
# Installs a build into an empty folder, and builds and runs a copy of the C++ example against that alone.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export FUSER_CACHE_DIR=$scratch/cache

cmake --install "$1" --prefix "$scratch/prefix" >/dev/null
"$scratch/prefix/bin/fuser" --version
cp -r "$2" "$scratch/example"
cmake -S "$scratch/example" -B "$scratch/build" -DCMAKE_PREFIX_PATH="$scratch/prefix" --log-level=WARNING
cmake --build "$scratch/build"
diff <(echo "5 13 17") <("$scratch/build/row_norms")
