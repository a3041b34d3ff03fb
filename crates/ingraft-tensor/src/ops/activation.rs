//! Functions of one entry or of one row.

use crate::kernel::formula::*;
use crate::{Seed, Tensor};

impl Tensor {
    /// A function whose `Slope` follows from its result, so that it needs no copy of its argument.
    fn apply_pointwise<F: Formula, Slope: Formula>(self, constant: f32) -> Self {
        let origin = self.get_node_ref();
        let y = Self::from(self.into_matrix().apply_formula::<F>(constant));
        Self::record_unary(y.clone(), origin, move |gradient| {
            gradient.combine_entries::<Slope>(y.matrix(), constant)
        })
    }

    /// max(x, 0)
    pub fn relu(self) -> Self {
        self.clamp_min(0.0)
    }

    /// max(x, `floor`). NaN is preserved, so that divergence is detected.
    pub fn clamp_min(self, floor: f32) -> Self {
        self.apply_pointwise::<AtLeast, AtLeastSlope>(floor)
    }

    /// min(x, `ceiling`)
    pub fn clamp_max(self, ceiling: f32) -> Self {
        self.mul_scalar(-1.0).clamp_min(-ceiling).mul_scalar(-1.0)
    }

    /// x where it is positive, and eˣ − 1 elsewhere.
    pub fn elu(self) -> Self {
        self.apply_pointwise::<Elu, EluSlope>(0.0)
    }

    /// eˣ
    pub fn exp(self) -> Self {
        self.apply_pointwise::<Exp, Times>(0.0)
    }

    /// ln x
    pub fn ln(self) -> Self {
        self.apply_pointwise::<Ln, LnSlope>(0.0)
    }

    /// 1 / (1 + e⁻ˣ)
    pub fn sigmoid(self) -> Self {
        self.apply_pointwise::<Sigmoid, SigmoidSlope>(0.0)
    }

    /// The nearest whole number, on the CPU. The gradient passes through unchanged.
    pub fn round_straight_through(self) -> Self {
        let origin = self.get_node_ref();
        Self::record_unary(self.into_matrix().map(f32::round), origin, |gradient| gradient)
    }

    /// 1 / x
    pub fn recip(self) -> Self {
        self.apply_pointwise::<Recip, RecipSlope>(0.0)
    }

    /// 1 / √x
    pub fn rsqrt(self) -> Self {
        self.apply_pointwise::<Rsqrt, RsqrtSlope>(0.0)
    }

    /// x where it is positive, and `slope` · x elsewhere, with a single `slope` for all entries.
    pub fn prelu(self, slope: &Self) -> Self {
        assert_eq!(slope.shape(), (1, 1), "expected a 1 × 1 slope");
        let (inputs, x, slope) =
            ([self.get_node_ref(), slope.get_node_ref()], self.detach(), slope.detach());
        let y = x
            .matrix()
            .allocate_scratch_like()
            .combine_with_factors::<Prelu>(x.matrix(), slope.matrix());
        Self::record_op(y, inputs, move |gradient, needs_gradient| {
            let (x, slope) = (x.matrix(), slope.matrix());
            let to_slope = needs_gradient[1].then(|| gradient.sum_formula::<TimesNegativePart>(x));
            vec![Some(gradient.combine_with_factors::<PreluSlope>(x, slope)), to_slope]
        })
    }

    /// Zeroes each entry with probability `rate` and scales the others to keep the mean.
    pub fn dropout(self, rate: f32, seed: Seed) -> Self {
        let origin = self.get_node_ref();
        Self::record_unary(self.into_matrix().dropout(rate, seed), origin, move |gradient| {
            gradient.dropout(rate, seed)
        })
    }

    /// Scales each row to unit length. A zero row stays zero.
    pub fn normalize_rows(self) -> Self {
        let origin = self.get_node_ref();
        let scales = self.matrix().row_dots(self.matrix()).apply_formula::<InverseLength>(1e-12);
        let unit = Self::from(self.into_matrix().combine_entries::<Times>(&scales, 0.0));
        Self::record_unary(unit.clone(), origin, move |gradient| {
            let radial_components = gradient.row_dots(unit.matrix());
            gradient
                .minus_product(unit.matrix(), &radial_components)
                .combine_entries::<Times>(&scales, 0.0)
        })
    }

    /// The logarithm of the softmax of each row.
    pub fn log_softmax(self) -> Self {
        let origin = self.get_node_ref();
        let y = Self::from(self.into_matrix().log_softmax());
        Self::record_unary(y.clone(), origin, move |gradient| {
            let totals = gradient.row_sums();
            gradient.minus_product(y.clone().exp().matrix(), &totals)
        })
    }
}
