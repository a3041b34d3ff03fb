//! The functions of single entries, each written once for every device.
//!
//! A formula is an expression that is both Rust and CUDA C. It gives the new value of an entry `x`,
//! from the same cell `y` of another matrix and a factor `a`. Its numbers must end in `.0`.

pub(crate) trait Formula {
    /// Its position in [`SOURCES`].
    const CODE: usize;

    fn evaluate_entry(x: f32, y: f32, a: f32) -> f32;
}

#[inline(always)]
fn select(condition: bool, then: f32, otherwise: f32) -> f32 {
    if condition { then } else { otherwise }
}

/// eˣ to within three units in the last place. Arguments saturate at −87 and 88.
///
/// `f32::exp` calls into C for each value, which prevents vectorisation.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    // Adding 1.5 · 2²³ rounds to an integer n and leaves it in the low bits.
    const ROUND: f32 = 12_582_912.0;
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    let x = x.clamp(-87.0, 88.0);
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUND);
    let n = shifted - ROUND;
    let rest = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x));
    let mut series = 1.0 / 720.0;
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = rest.mul_add(series, coefficient);
    }
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

#[inline(always)]
fn ln(x: f32) -> f32 {
    x.ln()
}

#[inline(always)]
fn sqrt(x: f32) -> f32 {
    x.sqrt()
}

macro_rules! formulas {
    (|$x:ident, $y:ident, $a:ident| $($name:ident = $value:expr;)*) => {
        enum Code { $($name,)* }

        /// The text of every formula.
        pub(crate) const SOURCES: &[&str] = &[$(stringify!($value),)*];

        $(
            pub(crate) struct $name;

            impl Formula for $name {
                const CODE: usize = Code::$name as usize;

                #[inline(always)]
                #[allow(unused_variables)]
                fn evaluate_entry($x: f32, $y: f32, $a: f32) -> f32 {
                    $value
                }
            }
        )*
    };
}

// In a slope, x is the gradient and y the function's result, or for PReLU its argument.
formulas! { |x, y, a|
    Constant = a;
    Other = y;
    Plus = x + y;
    PlusScaled = x + a * y;
    Minus = x - y;
    PlusProduct = x + y * a;
    MinusProduct = x - y * a;
    Times = x * y;
    Quotient = x / y;
    Scale = a * x;
    Shift = x + a;
    Exceeds = select(x > y, 1.0, 0.0);
    Replace = select(a > 0.0, y, x);
    Survives = select(y >= x, 1.0, 0.0);
    Dropout = x * select(y >= a, 1.0 / (1.0 - a), 0.0);
    InverseLength = 1.0 / select(sqrt(x) > a, sqrt(x), a);
    SoftmaxError = exp(x) * a - y * a;

    AtLeast = select(x < a, a, x);
    AtLeastSlope = x * select(y > a, 1.0, 0.0);
    Elu = select(x > 0.0, x, exp(x) - 1.0);
    EluSlope = x * (select(y < 0.0, y, 0.0) + 1.0);
    Exp = exp(x);
    Ln = ln(x);
    LnSlope = x * exp(-y);
    Sigmoid = 1.0 / (1.0 + exp(-x));
    SigmoidSlope = x * (y * (1.0 - y));
    Recip = 1.0 / x;
    RecipSlope = x * (-y * y);
    Rsqrt = 1.0 / sqrt(x);
    RsqrtSlope = x * (-y * y * y / 2.0);
    Prelu = select(y > 0.0, y, a * y);
    PreluSlope = select(y > 0.0, x, a * x);
    TimesNegativePart = x * select(y < 0.0, y, 0.0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_matches_the_standard_library() {
        for step in -8600..8700 {
            let x = step as f32 * 0.010_03;
            let error = (f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs();
            assert!(error < 3.0 * f64::from(f32::EPSILON), "exp({x}) is off by {error}");
        }
        assert!(exp(f32::NAN).is_nan());
    }
}
