//! The functions of one argument that the kernels have, as C expressions.

use crate::ops::{Function, Op, Unary};

/// The rarer functions that CUDA has under the same name as Paddle.
const SAME_NAME: [Function; 8] = {
    use Function::*;
    [Floor, Ceil, Trunc, Round, Rint, Sin, Cos, Erf]
};

/// The C expression that applies a function to the expression `x`, if the kernels have that function.
pub(super) fn apply(op: Unary, x: &str) -> Option<String> {
    Some(match op {
        Unary::Relu => call("clip", x, &[0.0, f32::INFINITY]),
        Unary::Clip { min, max } => call("clip", x, &[min, max]),
        Unary::LeakyRelu { slope } => call("leaky_relu", x, &[slope]),
        Unary::HardSigmoid { slope, offset } => call("hard_sigmoid", x, &[slope, offset]),
        Unary::HardSwish => call("hard_swish", x, &[]),
        Unary::GeluTanh => call("gelu_tanh", x, &[]),
        Unary::Abs => call("fabs", x, &[]),
        Unary::Rsqrt => format!("1 / sqrt({x})"),
        Unary::Sigmoid | Unary::Swish | Unary::Tanh | Unary::Gelu | Unary::Exp | Unary::Log | Unary::Sqrt => {
            call(op.name(), x, &[])
        }
        Unary::Other(function) if SAME_NAME.contains(&function) => call(function.name(), x, &[]),
        Unary::Quantize { .. } | Unary::Other(_) => return None,
    })
}

/// Spells a call. The constants are given by their bits, which is exact and covers infinities.
fn call(name: &str, x: &str, constants: &[f32]) -> String {
    let mut text = format!("{name}({x}");
    for constant in constants {
        text += &format!(", __int_as_float({:#x})", constant.to_bits());
    }
    text + ")"
}

/// One example of each function that [`apply`] covers.
pub(super) fn examples() -> Vec<Unary> {
    use Unary::*;
    let mut examples =
        vec![Clip { min: 0.0, max: 6.0 }, LeakyRelu { slope: 0.1 }, HardSigmoid { slope: 0.2, offset: 0.5 }];
    examples.extend(SAME_NAME.map(Other));
    examples.extend([Relu, HardSwish, Sigmoid, Swish, Tanh, Gelu, GeluTanh, Exp, Log, Abs, Sqrt, Rsqrt]);
    examples
}
