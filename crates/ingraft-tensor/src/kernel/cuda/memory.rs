//! Device memory, which is reused so that every training step sees the same addresses.

use std::collections::BTreeMap;

/// Vector loads need addresses that are multiples of this.
pub(super) const ALIGNMENT: usize = 16;
/// A free block is returned to the driver after this many submissions without reuse.
const MAX_IDLE_SUBMISSIONS: u64 = 64;

/// One allocation from the driver.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub address: u64,
    pub byte_count: usize,
    /// Its position in the order of allocation.
    pub serial: u64,
}

/// The blocks that no matrix and no recorded command uses.
#[derive(Default)]
pub(super) struct Pool {
    /// By size and serial, each with the value of `submission_count` at its release.
    free: BTreeMap<(usize, u64), (Block, u64)>,
    submission_count: u64,
}

impl Pool {
    /// The oldest block of that size, so that equal sequences of requests get equal addresses.
    pub fn take_block(&mut self, byte_count: usize) -> Option<Block> {
        let candidates = (byte_count, 0)..=(byte_count, u64::MAX);
        self.free.extract_if(candidates, |_, _| true).next().map(|(_, (block, _))| block)
    }

    /// Adds the `blocks` that a submission has released, and removes and returns the idle ones.
    pub fn exchange_blocks(&mut self, blocks: Vec<Block>) -> Vec<Block> {
        self.submission_count += 1;
        let now = self.submission_count;
        self.free.extend(blocks.into_iter().map(|b| ((b.byte_count, b.serial), (b, now))));
        let idle = self.free.extract_if(.., |_, (_, since)| now - *since > MAX_IDLE_SUBMISSIONS);
        idle.map(|(_, (block, _))| block).collect()
    }

    pub fn take_all_blocks(&mut self) -> Vec<Block> {
        std::mem::take(&mut self.free).into_values().map(|(block, _)| block).collect()
    }
}
