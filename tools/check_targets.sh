#!/usr/bin/env bash
# Type-checks the workspace for other platforms from Linux. Nothing is linked or run.
# It needs `pip install -r tools/requirements.txt`.
set -euo pipefail
cd "$(dirname "$0")/.."
if (($# == 0)); then
    set -- aarch64-unknown-linux-gnu aarch64-apple-darwin x86_64-pc-windows-gnu
fi
rustup target add "$@"
for target in "$@"; do
    # This is `cargo check`, with Zig to compile the C of ring, zstd and psm.
    cargo-zigbuild check --locked --workspace --target "$target"
    echo "$target: checked"
done
