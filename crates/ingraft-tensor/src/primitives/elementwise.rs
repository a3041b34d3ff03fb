//! Functions of one entry or of one row.

use crate::kernel::dispatch::dispatch;
use crate::kernel::formula::{
    Constant, Dropout, Exceeds, Formula, MinusProduct, PlusProduct, Quotient, Replace, Survives,
};
use crate::{Device, Matrix, Seed};

impl Matrix {
    /// Replaces each entry x by the formula `F` of x and the constant `a`.
    pub(crate) fn apply_formula<F: Formula>(self, a: f32) -> Self {
        dispatch!(self.device(), apply_formula::<F>(self, a))
    }

    /// The same with y from `other`, which is broadcast.
    pub(crate) fn combine_entries<F: Formula>(self, other: &Self, a: f32) -> Self {
        other.assert_broadcasts_to(&self);
        dispatch!(Device::from_operands([&self, other]), combine_entries::<F>(self, other, a))
    }

    /// The same with y from `other`, of this shape, and a from `factors`, which are broadcast.
    pub(crate) fn combine_with_factors<F: Formula>(self, other: &Self, factors: &Self) -> Self {
        self.assert_same_shape(other);
        factors.assert_broadcasts_to(&self);
        let device = Device::from_operands([&self, other, factors]);
        dispatch!(device, combine_with_factors::<F>(self, other, factors))
    }

    /// The same shape, with `value` everywhere.
    pub(crate) fn fill_with(self, value: f32) -> Self {
        self.apply_formula::<Constant>(value)
    }

    /// Subtracts `values` times `factors`, which are broadcast.
    pub fn minus_product(self, values: &Self, factors: &Self) -> Self {
        self.combine_with_factors::<MinusProduct>(values, factors)
    }

    /// Adds `values` times `factors`, which are broadcast.
    pub fn plus_product(self, values: &Self, factors: &Self) -> Self {
        self.combine_with_factors::<PlusProduct>(values, factors)
    }

    /// Divides by `divisors`, which are broadcast.
    pub fn divide_by(self, divisors: &Self) -> Self {
        self.combine_entries::<Quotient>(divisors, 0.0)
    }

    /// 1 where an entry is greater than that of `other`, which is broadcast, and 0 elsewhere.
    pub fn mark_greater(self, other: &Self) -> Self {
        self.combine_entries::<Exceeds>(other, 0.0)
    }

    /// Takes the entries of `other` where `condition`, which is broadcast, is positive.
    pub fn replace_where(self, condition: &Self, other: &Self) -> Self {
        if (condition.device(), condition.shape()) == (Device::Cpu, (1, 1)) {
            self.assert_same_shape(other);
            return if condition.item() > 0.0 { other.clone() } else { self };
        }
        self.combine_with_factors::<Replace>(other, condition)
    }

    /// Zeroes each entry with probability `rate` and scales the others to keep the mean.
    pub fn dropout(self, rate: f32, seed: Seed) -> Self {
        dispatch!(self.device(), combine_with_draws::<Dropout>(self, seed, rate))
    }

    /// Takes each entry as a drop probability: 1 where the draw at its index reaches it, else 0.
    pub fn draw_keep_mask(&self, seed: Seed) -> Self {
        dispatch!(self.device(), combine_with_draws::<Survives>(self.clone(), seed, 0.0))
    }

    /// A row for each of `classes`, with 1 in that column and 0 in the others.
    pub(crate) fn one_hot(classes: &[usize], class_count: usize, device: Device) -> Self {
        assert!(
            classes.iter().all(|&class| class < class_count),
            "a class is out of range 0..{class_count}"
        );
        dispatch!(device, encode_one_hot(classes, class_count))
    }

    /// As a 1 × 1 matrix, the number of rows whose [`argmax`](Self::argmax_rows) is their class.
    pub fn count_correct(&self, classes: &[usize]) -> Self {
        assert_eq!(classes.len(), self.rows(), "expected one class for each row");
        dispatch!(self.device(), match_argmax(self, classes)).sum_to((1, 1))
    }

    /// The logarithm of the softmax of each row.
    pub(crate) fn log_softmax(self) -> Self {
        dispatch!(self.device(), compute_log_softmax(self))
    }
}
