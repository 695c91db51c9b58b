//! The convolutions that rules may rearrange by their linearity.

use phi::kernel::{Decline, require};
use phi::ops::{Conv2d, Epilogue, Padding, Window};
use phi::{DenseTensor, Layout};

use crate::ir::{Node, ValueId};
use crate::passes::rewriter::{Outcome, Rewriter, op_of};

/// A channels-last convolution with constant weights, one group and a stride of 1, that keeps its image's size.
///
/// A rule changes the public fields, and then [pushes](Self::push) it.
pub(super) struct PlainConv {
    op: Conv2d,
    pub image: ValueId,
    pub filter: DenseTensor,
    pub bias: Option<DenseTensor>,
}

impl PlainConv {
    /// The node, if it is such a convolution with a square filter of this size.
    pub fn of(graph: &Rewriter, node: &Node, size: u32) -> Result<Self, Decline> {
        let op = op_of::<Conv2d>(node)?.clone();
        let padding = Padding::Explicit([[size / 2; 2]; 2]);
        let keeps_size = op.window == Window { stride: [1; 2], dilation: [1; 2], padding };
        let is_plain = op.layout == Layout::Nhwc && op.groups == 1 && op.epilogue.is_bias_only();
        require(is_plain && keeps_size, "it is not a plain convolution")?;
        graph.require_regrouping(node.outputs[0])?;

        let filter = graph.constant(node.inputs[1]).ok_or("the filter is computed")?.clone();
        require(filter.numel() > 0 && filter.dims()[2..] == [size as usize; 2], "it has another filter")?;
        let bias = match op.epilogue.bias_in(&node.inputs) {
            Some(bias) => Some(graph.constant(bias).ok_or("the bias is computed")?.clone()),
            None => None,
        };
        Ok(Self { op, image: node.inputs[0], filter, bias })
    }

    /// The 1x1 convolution that gives a value.
    pub fn pointwise_behind(graph: &Rewriter, value: ValueId) -> Result<Self, Decline> {
        Self::of(graph, graph.source_node(value)?, 1)
    }

    pub fn in_channels(&self) -> usize {
        self.filter.dims()[1]
    }

    pub fn out_channels(&self) -> usize {
        self.filter.dims()[0]
    }

    /// Adds the convolution to the graph, with `residual` added to its result if there is one.
    pub fn push(self, graph: &mut Rewriter, residual: Option<ValueId>) -> Outcome {
        let epilogue =
            Epilogue { bias: self.bias.is_some(), residual: residual.is_some(), ..Epilogue::default() };
        let mut operands = vec![self.image, graph.add_constant(self.filter)];
        if let Some(bias) = self.bias {
            operands.push(graph.add_constant(bias));
        }
        operands.extend(residual);
        graph.push(Conv2d { epilogue, ..self.op }, &operands)
    }
}
