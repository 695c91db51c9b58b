//! Showing a tensor while a program runs.

use std::io::Write;

use crate::ops::rules::one;
use crate::ops::{Op, Shapes};
use crate::{DenseTensor, Fact, Place, Printable, Result, Scalar};

/// Writes its operand to the standard output, wherever it is. Its result is its operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Print {
    /// The variable's name, if it is to be shown.
    pub name: Option<String>,
    #[allow(missing_docs)]
    pub message: String,
    /// How many calls print, if not all.
    pub first_calls: Option<usize>,
    /// How many elements are shown, if not all.
    pub elements: Option<usize>,
    #[allow(missing_docs)]
    pub shows_shape: bool,
    #[allow(missing_docs)]
    pub shows_dtype: bool,
}

impl Op for Print {
    fn name(&self) -> &'static str {
        "print"
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (tensor, on_host) = (inputs[0], inputs[0].at(&Place::Cpu, None)?);
        let shown = on_host.scalars()?.take(self.elements.unwrap_or(usize::MAX));
        let data: Vec<_> = shown.map(|element: Scalar| element.show(tensor.dtype())).collect();
        let lines = [
            self.name.as_deref().map(|name| format!("Variable: {}", Printable(name))),
            (!self.message.is_empty()).then(|| format!("  - message: {}", Printable(&self.message))),
            Some(format!("  - place: {}", tensor.place())),
            self.shows_shape.then(|| format!("  - shape: {:?}", tensor.dims())),
            self.shows_dtype.then(|| format!("  - dtype: {}", tensor.dtype())),
            Some(format!("  - data: [{}]", data.join(" "))),
        ];
        // A closed output is no reason to lose the answer.
        let _ = writeln!(std::io::stdout(), "{}", lines.into_iter().flatten().collect::<Vec<_>>().join("\n"));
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
