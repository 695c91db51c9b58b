//! A convolution, or a matrix product by constant weights, as the rules that extend one see it.

use phi::kernel::{Decline, require};
use phi::ops::{ChannelRuns, Epilogue};
use phi::shape::Shape;
use phi::{DenseTensor, Result};

use super::rewriter::{Outcome, Rewriter};
use crate::ir::{Node, ValueId};

/// A product, taken apart. A rule changes the public fields, and then [rebuilds](Self::rebuild) it.
pub(super) struct GemmLike {
    node: Node,
    /// Which weights belong to which channel of the result, if they are constant.
    runs: Option<ChannelRuns>,
    channel_axis: usize,
    /// The shape of the result.
    pub shape: Shape,
    pub weights: ValueId,
    pub bias: Option<ValueId>,
    pub residual: Option<ValueId>,
    /// Its flags for the bias and the residual are set from the two fields above when it is rebuilt.
    pub epilogue: Epilogue,
}

impl GemmLike {
    /// The product that gives `value`, if the visited node is its only user.
    pub fn behind(graph: &Rewriter, value: ValueId) -> Result<Self, Decline> {
        let node = graph.source_node(value)?;
        let epilogue = node.op.epilogue().ok_or("the operand is not a product")?;
        graph.require_sole_use(value)?;
        graph.require_regrouping(value)?;

        let mut runs = None;
        if let Some(weights) = graph.constant(node.inputs[1]) {
            require(weights.numel() > 0, "the weights are empty")?;
            runs = Some(node.op.channel_runs(weights.dims()).ok_or("the weights are not by channel")?);
        } else {
            require(node.op.layout().is_some(), "both matrices are computed")?;
        }
        let shape = graph[value].fact.shape.clone().ok_or("the rank is not known")?;
        let channel_axis = match node.op.layout() {
            Some(layout) => layout.channel_axis(4),
            None => shape.len() - 1,
        };
        Ok(Self {
            runs,
            channel_axis,
            shape,
            weights: node.inputs[1],
            bias: epilogue.bias_in(&node.inputs),
            residual: epilogue.residual_in(&node.inputs),
            epilogue,
            node: node.clone(),
        })
    }

    /// The number of channels in the result.
    pub fn channels(&self) -> Result<usize, Decline> {
        Ok(self.shape[self.channel_axis].ok_or("the channels are not known")?)
    }

    /// The value for each channel, of a constant that broadcasts with the result and varies along no other axis.
    pub fn per_channel(&self, constant: &DenseTensor) -> Result<Vec<f32>, Decline> {
        let channels = self.channels()?;
        let first_axis =
            self.shape.len().checked_sub(constant.dims().len()).ok_or("the constant adds axes")?;
        for (axis, &extent) in (first_axis..).zip(constant.dims()) {
            let is_by_channel = axis == self.channel_axis && extent == channels;
            require(extent == 1 || is_by_channel, "the constant varies along another axis")?;
        }
        Ok(constant.data()?.iter().copied().cycle().take(channels).collect())
    }

    /// Multiplies each channel's sums by its factor. The rule must not decline afterwards.
    pub fn scale_sums(&mut self, graph: &mut Rewriter, factors: &[f32]) -> Result<(), Decline> {
        if let Some(scaled) = self.node.op.with_scaled_sums(factors) {
            self.node.op = scaled;
            return Ok(());
        }
        let mut weights = graph.take_constant(self.weights)?;
        self.scale_weights(&mut weights, factors)?;
        self.weights = graph.add_constant(weights);
        Ok(())
    }

    /// Changes the weights so that each channel of the result is multiplied by its factor.
    fn scale_weights(&self, weights: &mut DenseTensor, factors: &[f32]) -> Result<(), Decline> {
        let ChannelRuns { groups, run_len } = self.runs.ok_or("the weights are computed")?;
        let group_len = weights.numel() / groups;
        let weight_groups = weights.data_mut::<f32>()?.chunks_mut(group_len);
        for (group, factors) in weight_groups.zip(factors.chunks(factors.len() / groups)) {
            if run_len == 1 {
                scale_columns(group, factors);
            } else {
                scale_runs(group, run_len, factors);
            }
        }
        Ok(())
    }

    /// Adds the product as its fields now describe it.
    pub fn rebuild(self, graph: &mut Rewriter) -> Outcome {
        let epilogue =
            Epilogue { bias: self.bias.is_some(), residual: self.residual.is_some(), ..self.epilogue };
        let op = self.node.op.with_epilogue(epilogue).ok_or("it takes no other epilogue")?;
        let mut inputs = vec![self.node.inputs[0], self.weights];
        inputs.extend(self.bias);
        inputs.extend(self.residual);
        graph.push_as(&self.node, op, &inputs)
    }
}

/// Multiplies runs of weights by each factor in turn.
fn scale_runs(weights: &mut [f32], run_len: usize, factors: &[f32]) {
    for (run, factor) in weights.chunks_mut(run_len).zip(factors.iter().cycle()) {
        for weight in run {
            *weight *= factor;
        }
    }
}

/// Does what [`scale_runs`] would for runs of one weight, in a loop that the compiler vectorises.
fn scale_columns(weights: &mut [f32], factors: &[f32]) {
    for row in weights.chunks_mut(factors.len()) {
        for (weight, factor) in row.iter_mut().zip(factors) {
            *weight *= factor;
        }
    }
}
