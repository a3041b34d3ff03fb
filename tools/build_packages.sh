#!/usr/bin/env bash
# Builds the source distribution and this Linux machine's manylinux_2_28 wheel into dist/.
# It needs `pip install -r tools/requirements.txt`.
set -euo pipefail
cd "$(dirname "$0")/.."
# Zig links against the old glibc, so no container is needed. With --sdist the wheel is built from
# the source distribution, which shows that no file is missing from it.
maturin build --release --sdist --zig --compatibility manylinux_2_28 --out dist
