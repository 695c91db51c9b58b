//! Elementwise operators, alone or chained: each chain becomes the body of a kernel.

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;

use super::{FLOATS, NUMBERS_AND_BOOL, Walk, address, c_types};
use crate::cuda::launch::{Argument, Function, KernelSource, Launcher, index};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext, require};
use crate::ops::{self, Binary, Cast, Chain, Compare, Scale, Unary};
use crate::{DType, DenseTensor, DeviceContext, Op, Result, strided};

register!(Elementwise<Chain>, "elementwise", NUMBERS_AND_BOOL);
register!(Elementwise<Unary>, "elementwise", FLOATS);
register!(Elementwise<Scale>, "elementwise", NUMBERS_AND_BOOL);
register!(Elementwise<Binary>, "elementwise", NUMBERS_AND_BOOL);
register!(Elementwise<Compare>, "elementwise", NUMBERS_AND_BOOL);
register!(Elementwise<Cast>, "elementwise", NUMBERS_AND_BOOL);

const WORDS: usize = 48;
/// The other functions that CUDA has under Paddle's name.
const IN_CUDA: [ops::Function; 8] = {
    use ops::Function::*;
    [Floor, Ceil, Trunc, Round, Rint, Sin, Cos, Erf]
};

#[repr(C)]
struct Operands {
    addresses: [*mut u8; Chain::MAX_OPERANDS],
    words: [u64; WORDS],
}

impl Argument for Operands {}

/// A function of the C expression `x`, if the kernels have it.
pub(super) fn unary(op: Unary, x: &str) -> Option<String> {
    let (name, constants): (_, &[f32]) = match op {
        Unary::Relu => ("clip", &[0.0, f32::INFINITY]),
        Unary::Clip { min, max } => ("clip", &[min, max]),
        Unary::LeakyRelu { slope } => ("leaky_relu", &[slope]),
        Unary::HardSigmoid { slope, offset } => ("hard_sigmoid", &[slope, offset]),
        Unary::HardSwish => ("hard_swish", &[]),
        Unary::GeluTanh => ("gelu_tanh", &[]),
        Unary::Abs => ("fabs", &[]),
        Unary::Other(function) if IN_CUDA.contains(&function) => (function.name(), &[]),
        Unary::Other(_) => return None,
        Unary::Rsqrt => ("1 / sqrt", &[]),
        Unary::Sigmoid | Unary::Swish | Unary::Tanh | Unary::Gelu | Unary::Exp | Unary::Log | Unary::Sqrt => {
            (op.name(), &[])
        }
    };
    let constants: String =
        constants.iter().map(|value| format!(", __int_as_float({:#x})", value.to_bits())).collect();
    Some(format!("{name}({x}{constants})"))
}

/// The body of a kernel, as it is written.
#[derive(Default)]
struct Body {
    text: String,
    words: Vec<u64>,
    divides_integers: bool,
}

impl Body {
    fn word(&mut self, dtype: DType, value: f64) -> String {
        let (field, bits) = match dtype {
            DType::F32 => ("as_float", (value as f32).to_bits().into()),
            DType::F64 => ("as_double", value.to_bits()),
            _ => ("as_i64", value as i64 as u64),
        };
        self.words.push(bits);
        format!("operands.words[{}].{field}", self.words.len() - 1)
    }

    /// An operator on the values `v<index>`, which have type `dtype`.
    fn expression(&mut self, op: &dyn Op, operands: &[usize], dtype: DType) -> Option<String> {
        let [a, b] = [operands[0], operands[operands.len() - 1]].map(|value| format!("v{value}"));
        if let Some(&op) = op.downcast() {
            return unary(op, &a).filter(|_| dtype.is_float());
        }
        if let Some(&Scale { scale, bias }) = op.downcast() {
            return Some(format!(
                "plus(times({a}, {}), {})",
                self.word(dtype, scale),
                self.word(dtype, bias)
            ));
        }
        if let Some(op) = op.downcast::<Compare>() {
            let relation = match op {
                Compare::Less => "<",
                Compare::LessEqual => "<=",
                Compare::Greater => ">",
                Compare::GreaterEqual => ">=",
                Compare::Equal => "==",
                Compare::NotEqual => "!=",
            };
            return Some(format!("{a} {relation} {b}"));
        }
        let Some(op) = op.downcast::<Binary>() else { return op.downcast::<Cast>().map(|_| a) };
        let function = match op {
            Binary::Add => "plus",
            Binary::Subtract => "minus",
            Binary::Multiply => "times",
            Binary::Maximum => "larger",
            Binary::Minimum => "smaller",
            Binary::Power if dtype.is_float() => "pow",
            Binary::Divide if dtype.is_float() => return Some(format!("{a} / {b}")),
            Binary::Divide => {
                self.divides_integers = true;
                return Some(format!("quotient({a}, {b}, fault)"));
            }
            _ => return None,
        };
        Some(format!("{function}({a}, {b})"))
    }

    /// Defines the next value, rounded or wrapped to its type as if it had been stored.
    fn assign(&mut self, value: usize, dtype: DType, expression: &str) -> Option<()> {
        let [stored, wide] = c_types(dtype)?;
        let narrowed = match dtype {
            DType::Bool => format!("({expression}) != 0"),
            _ => format!("({stored})({wide})({expression})"),
        };
        self.text += &format!("{wide} v{value} = {narrowed}; ");
        Some(())
    }

    fn of(chain: &Chain, operands: &[DType]) -> Result<(KernelSource, Self), Decline> {
        let (dtypes, mut body) = (chain.value_dtypes(operands)?, Self::default());
        let mut write = || {
            for (value, &dtype) in operands.iter().enumerate() {
                body.assign(value, dtype, &format!("load({}, {value})", c_types(dtype)?[0]))?;
            }
            for (value, (op, inputs)) in (operands.len()..).zip(&chain.0) {
                let expression = body.expression(&**op, inputs, dtypes[inputs[0]])?;
                body.assign(value, dtypes[value], &expression)?;
            }
            c_types(dtypes[dtypes.len() - 1])
        };
        let [result, _] = write().ok_or("it does not cover this function or element type")?;
        require(operands.len() <= Chain::MAX_OPERANDS && body.words.len() <= WORDS, "the chain is too long")?;
        let source = KernelSource::new("chain", &[include_str!("chain.cu")]).define("T", result);
        Ok((source.define("BODY", format_args!("{}T result = v{};", body.text, dtypes.len() - 1)), body))
    }
}

fn translate(op: &(impl Op + Clone), context: &PrepareContext) -> Result<(KernelSource, Body), Decline> {
    let chain =
        Chain::of(&(Arc::new(op.clone()) as _), context.inputs.len()).ok_or("it is not elementwise")?;
    Body::of(&chain, &context.inputs.iter().map(|input| input.dtype).collect::<Vec<_>>())
}

struct Elementwise<T> {
    function: Function,
    words: [u64; WORDS],
    divides_integers: bool,
    op: PhantomData<fn(T)>,
}

impl<T: Op + Clone> Prepare for Elementwise<T> {
    type Op = T;

    fn supports(op: &T, context: &PrepareContext) -> Result<(), Decline> {
        translate(op, context)?;
        Ok(())
    }

    fn prepare(op: &T, context: &PrepareContext) -> Result<Self, Decline> {
        let (source, body) = translate(op, context)?;
        let words = std::array::from_fn(|word| body.words.get(word).copied().unwrap_or(0));
        Ok(Self {
            function: Function::new(source)?,
            words,
            divides_integers: body.divides_integers,
            op: PhantomData,
        })
    }
}

impl<T: 'static> Kernel for Elementwise<T> {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }

    fn may_overwrite(&self, _: usize) -> bool {
        true
    }
}

impl<T: 'static> Launch for Elementwise<T> {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (out, mut operands) = (&outputs[0], Operands { addresses: [null_mut(); _], words: self.words });
        for (slot, input) in operands.addresses.iter_mut().zip(inputs) {
            // An operand without data is being overwritten, so it is in the result.
            *slot = address(if input.has_data() { input } else { out })?;
        }
        let strides: [_; Chain::MAX_OPERANDS] = std::array::from_fn(|i| {
            strided::broadcast(inputs.get(i).map_or(&[], |input| input.dims()), out.dims().len())
        });
        let walk = Walk::new(out.dims(), strides.each_ref().map(|strides| &strides[..]));
        Launcher::on(context, |launcher| {
            let fault = if self.divides_integers { launcher.fault()? } else { null_mut() };
            launcher.launch(
                &self.function,
                out.numel(),
                &[&address(out)?, &index(out.numel())?, &operands, &walk, &fault],
            )
        })
    }
}

pub(super) fn functions() -> Vec<Unary> {
    use Unary::*;
    let with_constants =
        [Clip { min: 0.0, max: 6.0 }, LeakyRelu { slope: 0.1 }, HardSigmoid { slope: 0.2, offset: 0.5 }];
    [
        &with_constants[..],
        &IN_CUDA.map(Other),
        &[Relu, HardSwish, Sigmoid, Swish, Tanh, Gelu, GeluTanh, Exp, Log, Abs, Sqrt, Rsqrt],
    ]
    .concat()
}

/// For each type, one chain with every operator that takes it.
pub(super) fn sources() -> Vec<KernelSource> {
    use {Binary::*, Compare::*};
    let dtypes = || DType::ALL.iter().copied().filter(|&dtype| c_types(dtype).is_some());
    let mut links: Vec<(Arc<dyn Op>, Vec<usize>)> = vec![(Arc::new(Scale::IDENTITY), vec![0])];
    links.extend(functions().into_iter().map(|op| (Arc::new(op) as _, vec![0])));
    links.extend(dtypes().map(|to| (Arc::new(Cast(to)) as _, vec![0])));
    links.extend(
        [Add, Subtract, Multiply, Divide, Maximum, Minimum, Power].map(|op| (Arc::new(op) as _, vec![0, 1])),
    );
    links.extend(
        [Less, LessEqual, Greater, GreaterEqual, Equal, NotEqual].map(|op| (Arc::new(op) as _, vec![0, 1])),
    );
    let source =
        |links: &[_], dtype| Body::of(&Chain(links.to_vec()), &[dtype; 2]).ok().map(|(source, _)| source);
    let covered = |dtype| {
        links
            .iter()
            .filter(|&link| source(std::slice::from_ref(link), dtype).is_some())
            .cloned()
            .collect::<Vec<_>>()
    };
    dtypes().filter_map(|dtype| source(&covered(dtype), dtype)).collect()
}
