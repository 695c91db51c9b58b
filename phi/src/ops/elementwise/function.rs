//! The functions of one element that have no tuned form.

use std::f64::consts::PI;

use crate::ops::identity::{bits, compare_attributes};

macro_rules! functions {
    ($x:ident; $($(#[$doc:meta])* $variant:ident $({ $($field:ident),* })? $name:literal => $value:expr,)*) => {
        /// See [`Unary::Other`](crate::ops::Unary::Other).
        #[derive(Clone, Copy, Debug)]
        #[allow(missing_docs)]
        pub enum Function {
            $($(#[$doc])* $variant $({ $($field: f64),* })?,)*
        }

        compare_attributes!(Function: $(Self::$variant $({ $($field as bits),* })?),*);

        impl Function {
            /// Paddle's name for it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }

            pub(in crate::ops) fn eval(self, $x: f64) -> f64 {
                match self {
                    $(Self::$variant $({ $($field),* })? => $value,)*
                }
            }
        }
    };
}

functions! { x;
    Floor "floor" => x.floor(),
    Ceil "ceil" => x.ceil(),
    Trunc "trunc" => x.trunc(),
    /// Ties go away from zero.
    Round "round" => x.round(),
    /// Ties go to the even number.
    Rint "rint" => x.round_ties_even(),
    Sin "sin" => x.sin(),
    Cos "cos" => x.cos(),
    Tan "tan" => x.tan(),
    Asin "asin" => x.asin(),
    Acos "acos" => x.acos(),
    Atan "atan" => x.atan(),
    Sinh "sinh" => x.sinh(),
    Cosh "cosh" => x.cosh(),
    Asinh "asinh" => libm::asinh(x),
    Acosh "acosh" => libm::acosh(x),
    Atanh "atanh" => libm::atanh(x),
    Expm1 "expm1" => x.exp_m1(),
    Log1p "log1p" => x.ln_1p(),
    Log2 "log2" => x.log2(),
    Log10 "log10" => x.log10(),
    Erf "erf" => libm::erf(x),
    Erfinv "erfinv" => inverse_erf(x),
    I0 "i0" => scaled_bessel(0.0, x.abs()) * x.abs().exp(),
    I0e "i0e" => scaled_bessel(0.0, x.abs()),
    I1 "i1" => scaled_bessel(1.0, x.abs()).copysign(x) * x.abs().exp(),
    I1e "i1e" => scaled_bessel(1.0, x.abs()).copysign(x),
    Lgamma "lgamma" => libm::lgamma(x),
    Digamma "digamma" => digamma(x),
    Reciprocal "reciprocal" => x.recip(),
    Softsign "softsign" => x / (1.0 + x.abs()),
    LogSigmoid "logsigmoid" => -softplus(-x),
    TanhShrink "tanh_shrink" => x - x.tanh(),
    Softplus { beta, threshold } "softplus" => if beta * x > threshold { x } else { softplus(beta * x) / beta },
    Mish { threshold } "mish" => x * if x > threshold { x } else { softplus(x) }.tanh(),
    /// With its three constants it is also SELU and CELU.
    Elu { scale, alpha, width } "elu" => scale * if x > 0.0 { x } else { alpha * (x / width).exp_m1() },
    HardShrink { threshold } "hardshrink" => if x.abs() <= threshold { 0.0 } else { x },
    SoftShrink { threshold } "softshrink" => if x.abs() <= threshold { 0.0 } else { x - threshold.copysign(x) },
    Thresholded { threshold, value } "thresholded_relu" => if x > threshold { x } else { value },
    Logit { epsilon } "logit" => logit(if epsilon == 0.0 || x.is_nan() { x } else { x.max(epsilon).min(1.0 - epsilon) }),
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

fn logit(x: f64) -> f64 {
    (x / (1.0 - x)).ln()
}

/// The modified Bessel function of order 0 or 1, times `exp(-x)`: the power series, or far out the asymptotic one.
fn scaled_bessel(order: f64, x: f64) -> f64 {
    let series = |terms: u8, ratio: &dyn Fn(f64) -> f64| {
        (1..terms).rev().fold(1.0, |tail, k| 1.0 + tail * ratio(k.into()))
    };
    if x < 25.0 {
        series(64, &|k| x * x / (4.0 * k * (k + order))) * (x / 2.0).powf(order) * (-x).exp()
    } else {
        series(20, &|k| ((2.0 * k - 1.0).powi(2) - 4.0 * order) / (8.0 * k * x)) / (2.0 * PI * x).sqrt()
    }
}

/// Newton's method on the logarithm of `erfc`, which is concave and keeps its digits near 1.
fn inverse_erf(x: f64) -> f64 {
    let rest = 1.0 - x.abs();
    if rest.is_nan() || rest <= 0.0 {
        return if rest == 0.0 { f64::INFINITY.copysign(x) } else { f64::NAN };
    }
    let step = |y: f64, _| {
        let excess =
            if y < 0.5 { (-libm::erf(y)).ln_1p() - (-x.abs()).ln_1p() } else { (libm::erfc(y) / rest).ln() };
        y + excess * libm::erfc(y) * (y * y).exp() * PI.sqrt() / 2.0
    };
    (0..8).fold((-rest.ln()).sqrt(), step).copysign(x)
}

/// The asymptotic series, after the recurrence has moved the argument past 12.
fn digamma(x: f64) -> f64 {
    if x == 0.0 {
        return -x.recip();
    }
    if x < 0.0 {
        return if x == x.floor() { f64::NAN } else { digamma(1.0 - x) - PI / (PI * x).tan() };
    }
    let (shifted, passed) = (x + 12.0, (0..12).map(|step| (x + f64::from(step)).recip()).sum::<f64>());
    let coefficients = [1.0 / 132.0, -1.0 / 240.0, 1.0 / 252.0, -1.0 / 120.0, 1.0 / 12.0];
    let series =
        coefficients.into_iter().fold(0.0, |sum, coefficient| (sum + coefficient) / (shifted * shifted));
    shifted.ln() - 0.5 / shifted - series - passed
}
