//! Operators that concern where tensors are and when they are ready, and not their values.

use crate::device::copy;
use crate::ops::rules::one;
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::NoShape;
use crate::{DType, DenseTensor, Fact, Result};

/// One of the two places that a program uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The CPU.
    Host,
    /// The executor's place. Without an accelerator it is the host too.
    Accelerator,
}

/// Why tensors are moved. Paddle has an operator for each reason, and listings keep their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TransferKind {
    /// An input whose place the program declares.
    Data,
    /// An input or a block's argument, whose place is known only in a call.
    ShadowFeed,
    /// A list of inputs whose places are known only in a call.
    ShadowFeedTensors,
    /// An output that is left on the accelerator.
    ShadowOutput,
    /// A value that is needed on the other side.
    Memcpy,
}

/// Gives its operands on one side. It shares those that are there already, and copies the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    /// Why the tensors are moved.
    pub kind: TransferKind,
    /// The side that the results are on.
    pub to: Side,
}

impl Op for Transfer {
    fn name(&self) -> &'static str {
        match (self.kind, self.to) {
            (TransferKind::Data, _) => "data",
            (TransferKind::ShadowFeed, _) => "shadow_feed",
            (TransferKind::ShadowFeedTensors, _) => "shadow_feed_tensors",
            (TransferKind::ShadowOutput, _) => "shadow_output",
            (TransferKind::Memcpy, Side::Accelerator) => "memcpy_h2d",
            (TransferKind::Memcpy, Side::Host) => "memcpy_d2h",
        }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        Ok(inputs.into())
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        inputs.iter().map(|input| input.shape.clone().ok_or(NoShape::Unranked)).collect()
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        for (input, output) in inputs.iter().zip(outputs) {
            copy(output, input, None)?;
        }
        Ok(())
    }

    fn reads_anywhere(&self) -> bool {
        true
    }
}

/// Makes the host wait for the stream that it runs on. Its result is its operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SyncCalcStream;

impl Op for SyncCalcStream {
    fn name(&self) -> &'static str {
        "sync_calc_stream"
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        one(inputs[0].ranked()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        outputs[0] = inputs[0].clone();
        Ok(())
    }

    fn is_view(&self) -> bool {
        true
    }

    fn has_effects(&self) -> bool {
        true
    }
}
