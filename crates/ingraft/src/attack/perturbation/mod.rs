//! Attacks on all victims of a trained model at once, under [`GraphEvasion`](crate::threat::GraphEvasion).

mod block;
mod damage;
pub(crate) mod grbcd;
pub(crate) mod nettack;
pub(crate) mod pgd;
pub(crate) mod prbcd;
mod rows;
pub(crate) mod tdgia;

/// The number of `total` items that part `index` of `part_count` equal parts gets.
pub(super) fn get_part_size(total: usize, index: usize, part_count: usize) -> usize {
    total / part_count + usize::from(index < total % part_count)
}
