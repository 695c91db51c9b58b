//! A model's inputs and outputs, and the matching of a call's tensors to them.

use std::fmt;

use phi::shape::Show;
use phi::{DType, DenseTensor, Error, Place, Printable, Result, bail, enforce};

use crate::Tensor;
use crate::format::{Program, Variable};
use crate::ir::{Graph, ValueId};

/// An input or an output, as the model's file declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorSpec {
    /// The name.
    pub name: String,
    /// The element type.
    pub dtype: DType,
    /// The extents, with `None` for those left open. They are hints: many models take other sizes too.
    pub shape: Vec<Option<usize>>,
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{}", Printable(&self.name), self.dtype, Show(&self.shape))
    }
}

pub(crate) struct Signature {
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<TensorSpec>,
}

impl Signature {
    pub fn new(program: &Program, graph: &Graph) -> Self {
        let spec = |(name, value): &(String, ValueId), variable: &Variable| {
            let fact = &graph[*value].fact;
            let shape = variable.declared.as_ref().map(|declared| &declared.shape).or(fact.shape.as_ref());
            TensorSpec {
                name: name.clone(),
                dtype: fact.dtype,
                shape: shape.map_or(Vec::new(), |shape| shape.to_vec()),
            }
        };
        let inputs =
            graph.inputs.iter().zip(&program.inputs).map(|(input, &id)| spec(input, &program.variables[id]));
        let outputs = graph
            .outputs
            .iter()
            .zip(&program.outputs)
            .map(|(output, source)| spec(output, &program.variables[source.variable]));
        Self { inputs: inputs.collect(), outputs: outputs.collect() }
    }

    /// Puts a call's tensors in order, each with its input's type, for an executor at `place`.
    pub fn bind(&self, given: &[(&str, &Tensor)], place: &Place) -> Result<Vec<DenseTensor>> {
        let expected = || self.inputs.iter().map(|spec| &spec.name).collect::<Vec<_>>();
        if let Some((name, _)) =
            given.iter().find(|(name, _)| self.inputs.iter().all(|spec| spec.name != *name))
        {
            bail!(InvalidArgument, "the model has no input {name:?}; its inputs are {:?}", expected());
        }
        let bind = |spec: &TensorSpec| {
            let mut found = given.iter().filter(|(name, _)| *name == spec.name);
            match (found.next(), found.next()) {
                (Some((_, tensor)), None) => spec.accept(&tensor.0, place),
                (None, _) => bail!(InvalidArgument, "the input {spec} is missing"),
                _ => bail!(InvalidArgument, "the input {:?} is given twice", spec.name),
            }
        };
        self.inputs.iter().map(bind).collect()
    }

    /// Adds the likeliest cause to the error of a call: an input unlike its declaration.
    pub fn explain(&self, error: Error, given: &[(&str, &Tensor)]) -> Error {
        let unusual = given.iter().find_map(|(name, tensor)| {
            let spec = self.inputs.iter().find(|spec| spec.name == *name)?;
            let differs =
                spec.shape.iter().zip(tensor.shape()).any(|(dim, &extent)| dim.is_some_and(|n| n != extent));
            differs.then_some((spec, tensor.shape()))
        });
        match unusual {
            Some((TensorSpec { name, shape, .. }, found)) => error.context(format!(
                "the input {name:?} has shape {found:?}, and the model declares {}",
                Show(shape)
            )),
            None => error,
        }
    }
}

impl TensorSpec {
    /// Floats convert between widths, and integers too if no value changes.
    fn accept(&self, tensor: &DenseTensor, place: &Place) -> Result<DenseTensor> {
        let (Self { name, dtype, shape }, found) = (self, tensor.dtype());
        enforce!(
            tensor.dims().len() == shape.len(),
            InvalidArgument,
            "the input {name:?} has shape {:?}, but the model takes rank {}: {}",
            tensor.dims(),
            shape.len(),
            Show(shape)
        );
        tensor.wait(None)?;
        // A program on an accelerator moves its inputs itself, to wherever it needs them.
        let tensor = if found == *dtype && place.is_accelerator() {
            tensor.clone()
        } else {
            tensor.at(&Place::Cpu, None)?
        };
        if found == *dtype {
            return Ok(tensor);
        }
        let same_kind =
            [DType::is_float, DType::is_integer, DType::is_complex].iter().any(|is| is(found) && is(*dtype));
        enforce!(same_kind, InvalidArgument, "the input {name:?} is {found}, but the model takes {dtype}");
        let converted = tensor.cast(*dtype)?;
        let is_exact = !dtype.is_integer() || converted.scalars()?.eq(tensor.scalars()?);
        enforce!(
            is_exact,
            InvalidArgument,
            "the input {name:?} has {found} values that do not fit the model's {dtype}"
        );
        Ok(converted)
    }
}
