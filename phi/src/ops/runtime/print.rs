//! Showing a tensor while a program runs.

use std::io::{self, BufWriter, Write};

use crate::ops::rules::one;
use crate::ops::{Op, Shapes};
use crate::{DenseTensor, Fact, Place, Printable, Result, Scalar};

/// Writes its operand to the standard output, wherever it is. Its result is its operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Print {
    /// The variable's name, if it is to be shown.
    pub name: Option<String>,
    /// A line to show before the tensor, unless it is empty.
    pub message: String,
    /// How many calls print, if not all.
    pub first_calls: Option<usize>,
    /// How many elements are shown, if not all.
    pub elements: Option<usize>,
    /// Whether the shape is shown.
    pub shows_shape: bool,
    /// Whether the element type is shown.
    pub shows_dtype: bool,
}

impl Print {
    /// Writes the elements one by one, so that the text of a large tensor is never in memory as a whole.
    fn write(
        &self,
        out: &mut impl Write,
        tensor: &DenseTensor,
        elements: impl Iterator<Item = Scalar>,
    ) -> io::Result<()> {
        if let Some(name) = &self.name {
            writeln!(out, "Variable: {}", Printable(name))?;
        }
        if !self.message.is_empty() {
            writeln!(out, "  - message: {}", Printable(&self.message))?;
        }
        writeln!(out, "  - place: {}", tensor.place())?;
        if self.shows_shape {
            writeln!(out, "  - shape: {:?}", tensor.dims())?;
        }
        if self.shows_dtype {
            writeln!(out, "  - dtype: {}", tensor.dtype())?;
        }
        write!(out, "  - data: [")?;
        for (index, element) in elements.take(self.elements.unwrap_or(usize::MAX)).enumerate() {
            let separator = if index == 0 { "" } else { " " };
            write!(out, "{separator}{}", element.show(tensor.dtype()))?;
        }
        writeln!(out, "]")?;
        out.flush()
    }
}

impl Op for Print {
    fn name(&self) -> &'static str {
        "print"
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let tensor = inputs[0];
        let on_host = tensor.at(&Place::Cpu, None)?;
        let elements = on_host.scalars()?;
        // A closed output is no reason to lose the answer.
        let _ = self.write(&mut BufWriter::new(io::stdout().lock()), tensor, elements);
        outputs[0] = tensor.clone();
        Ok(())
    }

    fn is_view(&self) -> bool {
        true
    }

    fn has_effects(&self) -> bool {
        true
    }

    fn reads_anywhere(&self) -> bool {
        true
    }
}
