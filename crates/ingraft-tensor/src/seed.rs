//! Random streams that are named, and random values that are addressed by index.

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

/// A point in a tree of independent random streams.
///
/// A seed has no state. The value at (stream, step, index) does not depend on the order of the
/// draws, so any number of threads can draw one dropout mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seed(u64);

/// The finaliser of SplitMix64 (Steele, Lea and Flood 2014).
#[inline(always)]
fn mix_bits(state: u64, counter: u64) -> u64 {
    let z = state.wrapping_add(counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

impl Seed {
    /// The root of a run's streams.
    pub fn new(seed: u64) -> Self {
        Self(mix_bits(0, seed))
    }

    /// The substream called `name`.
    pub fn stream(self, name: &str) -> Self {
        Self(name.bytes().fold(!self.0, |state, byte| mix_bits(state, byte.into())))
    }

    /// The stream of one step of a loop.
    pub fn derive_step(self, step: usize) -> Self {
        Self(mix_bits(self.0.rotate_left(32), step as u64))
    }

    /// The value at `index`, uniform strictly between 0 and 1.
    #[inline(always)]
    pub fn draw_uniform(self, index: usize) -> f32 {
        ((mix_bits(self.0, index as u64) >> 41) as i32 as f32 + 0.5) / (1 << 23) as f32
    }

    /// The state from which a GPU's kernel draws the same values.
    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    /// A sequential generator, for shuffles and other distributions. It is the same on every
    /// platform.
    pub fn create_rng(self) -> Xoshiro256PlusPlus {
        Xoshiro256PlusPlus::seed_from_u64(self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_are_uniform_and_uncorrelated() {
        let root = Seed::new(0);
        let streams = [root, Seed::new(1), root.stream("a"), root.stream("b"), root.derive_step(0)];
        let draws = 40_000;
        for (i, a) in streams.iter().enumerate() {
            for (j, b) in streams.iter().enumerate() {
                let products =
                    (0..draws).map(|k| (a.draw_uniform(k) - 0.5) * (b.draw_uniform(k) - 0.5));
                let covariance = products.sum::<f32>() / draws as f32;
                let expected = if i == j { 1.0 / 12.0 } else { 0.0 };
                assert!((covariance - expected).abs() < 0.002, "{i}, {j}: {covariance}");
            }
        }
    }
}
