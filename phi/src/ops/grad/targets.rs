//! The one-hot labels that a cross-entropy loss and its gradient are built from.

use smallvec::smallvec;

use crate::ops::buffer::Buffer;
use crate::ops::lines::lines;
use crate::ops::rules::{check_integers, one};
use crate::ops::wide::store;
use crate::ops::{Op, PerResult, Role, Shapes};
use crate::shape::{self, Shape, product, unify};
use crate::{DType, DenseTensor, Fact, Result};

/// Labels as distributions over classes. Operands: the scores, of which only the type and shape are read,
/// and a label for each line along `axis`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Targets {
    /// The axis of the classes. It may count from the end.
    pub axis: i64,
    /// The label that gives a line of zeros.
    pub ignored: i64,
}

impl Op for Targets {
    fn name(&self) -> &'static str {
        "one_hot"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        check_integers(&inputs[1..2], "labels")?;
        Ok(smallvec![inputs[0]])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let mut labels = Shape::from_slice(inputs[0].ranked()?);
        labels.remove(shape::axis(self.axis, labels.len())?);
        unify(
            product(inputs[1].ranked()?)?,
            product(&labels)?,
            "there is not one label for each line of scores",
        )?;
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let mut targets = Buffer::<f64>::zeros(outputs[0].numel())?;
        for (line, label) in lines(inputs[0], self.axis)?.zip(inputs[1].scalars()?) {
            let label = label.to_i64();
            if label == self.ignored {
                continue;
            }
            let classes = line.len;
            enforce!(
                (0..classes as i64).contains(&label),
                OutOfRange,
                "the label {label} is outside {classes} classes"
            );
            targets[line.offset(label as usize)] = 1.0;
        }
        store(&mut outputs[0], &targets)
    }

    fn role(&self, operand: usize) -> Role {
        if operand == 0 { Role::Shape } else { Role::Data }
    }
}
