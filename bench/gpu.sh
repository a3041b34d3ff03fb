#!/usr/bin/env bash
# Checks and times the CUDA back end, on a machine with a GPU.
#
#     bench/gpu.sh [--out DIRECTORY] [PART...]
#
# The parts are in gpu.py, and all run if none is named. Needs bench/peer/requirements.txt. Where
# there is no Rust, set INGRAFT_BUILD to a directory with `ingraft` and `examples/step_times`.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ -z "${INGRAFT_BUILD:-}" ]; then
    cargo build --quiet --release --bins --examples
fi
# PyTorch brings the cuBLAS and the NVRTC that we need.
libraries="$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/nvidia/cu13/lib"
export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec python bench/gpu.py "$@"
