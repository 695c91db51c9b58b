//! A convolution or matrix product by constant weights, as the rules that extend one see it.

use std::sync::Arc;

use phi::kernel::{Decline, require};
use phi::ops::{Conv2d, Conv2dTranspose, Epilogue, MatMul};
use phi::shape::Shape;
use phi::{DType, DenseTensor, Layout, Op, Result};

use super::rewriter::{Outcome, Rewriter};
use crate::ir::{Graph, Node, ValueId};

enum Kind {
    Conv(Conv2d),
    Transposed(Conv2dTranspose),
    MatMul(MatMul),
}

impl Kind {
    fn of(op: &dyn Op) -> Option<(Self, Epilogue)> {
        (op.downcast().map(|op: &Conv2d| (Self::Conv(op.clone()), op.epilogue)))
            .or_else(|| op.downcast().map(|op: &Conv2dTranspose| (Self::Transposed(op.clone()), op.epilogue)))
            .or_else(|| op.downcast().map(|op: &MatMul| (Self::MatMul(op.clone()), op.epilogue)))
    }

    fn with(self, epilogue: Epilogue) -> Arc<dyn Op> {
        match self {
            Self::Conv(op) => Arc::new(Conv2d { epilogue, ..op }),
            Self::Transposed(op) => Arc::new(Conv2dTranspose { epilogue, ..op }),
            Self::MatMul(op) => Arc::new(MatMul { epilogue, ..op }),
        }
    }
}

/// A product whose epilogue is just a constant bias, as the plain operator and the tensor to add to its result.
pub(crate) fn split_bias(graph: &Graph, node: &Node) -> Option<(Arc<dyn Op>, DenseTensor)> {
    let (kind, epilogue) = Kind::of(&*node.op).filter(|(_, epilogue)| epilogue.is_bias_only())?;
    let bias = graph.constant(epilogue.bias_in(&node.inputs)?)?;
    let dims = if node.op.layout() == Some(Layout::Nchw) { &[bias.numel(), 1, 1][..] } else { bias.dims() };
    Some((kind.with(Epilogue::default()), bias.reshaped(dims).ok()?))
}

pub(super) struct Product {
    kind: Kind,
    node: Node,
    pub shape: Shape,
    pub channel_axis: usize,
    pub channels: usize,
    pub weights: ValueId,
    pub bias: Option<ValueId>,
    pub residual: Option<ValueId>,
    /// Its flags for the bias and the residual are set from the two fields above when it is rebuilt.
    pub epilogue: Epilogue,
}

impl Product {
    /// The product that gives `value`, if the visited node is its only user.
    pub fn behind(graph: &Rewriter, value: ValueId) -> Result<Self, Decline> {
        let node = &graph[graph.producer(value).ok_or("the operand is not computed")?];
        let (kind, epilogue) = Kind::of(&*node.op).ok_or("the operand is not a product")?;
        graph.require_sole_use(value)?;
        let weights = graph.constant(node.inputs[1]).ok_or("the weights are computed")?;
        require(
            weights.dtype() == DType::F32 && weights.numel() > 0,
            "the weights are empty or not float32",
        )?;
        if let Kind::MatMul(op) = &kind {
            require(weights.dims().len() == 2 && !op.transpose[0], "it is not a fully connected layer")?;
        }
        let shape = graph[value].fact.shape.clone().ok_or("the rank is not known")?;
        let channel_axis = node.op.layout().map_or(shape.len() - 1, |layout| layout.channel_axis(4));
        let channels = shape[channel_axis].ok_or("the channels are not known")?;
        let (bias, residual) = (epilogue.bias_in(&node.inputs), epilogue.residual_in(&node.inputs));
        let weights = node.inputs[1];
        Ok(Self {
            kind,
            node: node.clone(),
            shape,
            channel_axis,
            channels,
            weights,
            bias,
            residual,
            epilogue,
        })
    }

    /// The value for each channel, of a constant that varies along no other axis.
    pub fn per_channel(&self, constant: &DenseTensor) -> Result<Vec<f32>, Decline> {
        let skipped = self.shape.len().checked_sub(constant.dims().len()).ok_or("the constant adds axes")?;
        let fits = |(axis, &extent)| extent == 1 || (axis == self.channel_axis && extent == self.channels);
        require((skipped..).zip(constant.dims()).all(fits), "the constant varies along another axis")?;
        Ok(constant.data()?.iter().copied().cycle().take(self.channels).collect())
    }

    /// Weights that give each channel multiplied by its factor.
    pub fn scaled(&self, mut weights: DenseTensor, factors: &[f32]) -> Result<DenseTensor> {
        let dims = weights.dims();
        // Within each group, runs of weights belong to that group's channels in turn.
        let (groups, run) = match &self.kind {
            Kind::Conv(_) => (1, weights.numel() / dims[0]),
            Kind::Transposed(op) => (op.groups, dims[2] * dims[3]),
            Kind::MatMul(op) => (1, if op.transpose[1] { dims[1] } else { 1 }),
        };
        let per_group = weights.numel() / groups;
        let parts = weights.data_mut::<f32>()?.chunks_mut(per_group);
        for (group, factors) in parts.zip(factors.chunks(self.channels / groups)) {
            if run == 1 {
                let rows = group.chunks_mut(factors.len());
                rows.for_each(|row| {
                    row.iter_mut().zip(factors).for_each(|(weight, factor)| *weight *= factor)
                });
                continue;
            }
            for (run, &factor) in group.chunks_mut(run).zip(factors.iter().cycle()) {
                run.iter_mut().for_each(|weight| *weight *= factor);
            }
        }
        Ok(weights)
    }

    /// Adds the product as its fields now describe it.
    pub fn rebuild(self, graph: &mut Rewriter) -> Outcome {
        let epilogue =
            Epilogue { bias: self.bias.is_some(), residual: self.residual.is_some(), ..self.epilogue };
        let inputs: Vec<_> =
            [self.node.inputs[0], self.weights].into_iter().chain(self.bias).chain(self.residual).collect();
        graph.push_shared(self.kind.with(epilogue), &inputs, Some(self.node.origin))
    }
}
