//! Decompression that a small malicious file cannot turn into a huge allocation.

use std::io::{self, Read};

use super::{Parsed, require};
use crate::graph::limits;

/// The size that any stream may decompress to. Above it the ratio is limited to `MAX_RATIO`, which only
/// a stream of nothing but one repeated byte exceeds.
const MIN_LIMIT_BYTES: usize = 256 << 20;
const MAX_RATIO: usize = 900;
const TYPICAL_RATIO: u64 = 10;

fn compute_limit(compressed: usize) -> u64 {
    compressed.saturating_mul(MAX_RATIO).clamp(MIN_LIMIT_BYTES, limits::ARRAY_BYTES) as u64
}

/// Fails unless `compressed` bytes may decompress to `size`.
pub(super) fn check_size(compressed: usize, size: u64) -> Parsed<()> {
    let limit = compute_limit(compressed);
    require!(
        size <= limit,
        "decompresses beyond the limit of {} MB; save it sparse or uncompressed",
        limit >> 20
    );
    Ok(())
}

/// The content of the stream that `open` decodes from `compressed` bytes. If that is unusually
/// large, it is measured before it is kept.
pub(super) fn inflate_stream<R: Read>(compressed: usize, open: impl Fn() -> R) -> Parsed<Vec<u8>> {
    let describe_damage =
        |_| "the compressed data is truncated or damaged; save or download it again";
    let (mut stream, mut bytes) = (open(), Vec::new());
    stream
        .by_ref()
        .take(compute_limit(compressed).min(TYPICAL_RATIO * compressed as u64))
        .read_to_end(&mut bytes)
        .map_err(describe_damage)?;
    let remaining_bytes =
        io::copy(&mut stream.take(compute_limit(compressed) + 1), &mut io::sink())
            .map_err(describe_damage)?;
    check_size(compressed, bytes.len() as u64 + remaining_bytes)?;
    if remaining_bytes > 0 {
        bytes.clear();
        open().read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
