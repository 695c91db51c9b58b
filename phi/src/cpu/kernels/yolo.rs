//! The boxes and scores of a YOLO head, with vector functions over runs of cells.

use std::ops::Range;
use std::sync::Arc;

use ukernel::{Activation, Isa, Matrix, MatrixMut};

use super::division::pieces;
use super::{F32, dims4, units};
use crate::cpu::MOVE_COST;
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::YoloBox;
use crate::{DType, DenseTensor, DeviceContext, Result};

register!(Decoder, "cells", F32, operand_dtypes(&[(1, DType::ALL)]));

/// The cells that are decoded together.
const RUN: usize = 64;

struct Decoder(YoloBox);

impl Prepare for Decoder {
    type Op = YoloBox;

    fn prepare(op: &YoloBox, _: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone()))
    }
}

impl Kernel for Decoder {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

/// What the head predicts for one anchor in one image.
struct Planes<'a> {
    op: &'a YoloBox,
    isa: Isa,
    anchor: usize,
    /// The cells across and down.
    grid: [usize; 2],
    /// The anchor's own channels.
    own: &'a [f32],
    /// Its predicted overlaps, if the head has those.
    overlaps: &'a [f32],
}

impl Launch for Decoder {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let [boxes, scores] = outputs else { bail!(Fatal, "a YOLO head has two results") };
        let cpu = context.cpu();
        let op = &self.0;
        let x = inputs[0].data::<f32>()?;
        let sizes = inputs[1].cast(DType::F32)?;
        let (sizes, _) = sizes.data::<f32>()?.as_chunks::<2>();
        let [_, channels, rows, columns] = dims4(inputs[0].dims());
        let cells = rows * columns;
        let anchors = op.anchors.len();
        // Both results are ordered by image, anchor and cell.
        let planes_at = |index: usize| {
            let image = &x[index / anchors * channels * cells..];
            let anchor = index % anchors;
            let own = &image[op.first_channel(anchor) * cells..];
            Planes {
                op,
                isa: cpu.isa(),
                anchor,
                grid: [columns, rows],
                own,
                overlaps: &image[anchor * cells..],
            }
        };

        cpu.split_planes(boxes.data_mut()?, [cells, 4], 8 * MOVE_COST, |index, own, out| {
            let [height, width] = sizes[index / anchors];
            for (run, out) in pieces(own, RUN).zip(out.chunks_mut(RUN * 4)) {
                planes_at(index).boxes(run, [width, height], out.as_chunks_mut().0);
            }
            Ok(())
        })?;
        cpu.split_planes(scores.data_mut()?, [cells, op.classes], 4 * MOVE_COST, |index, own, out| {
            for (run, out) in pieces(own, RUN).zip(out.chunks_mut(RUN * op.classes)) {
                planes_at(index).scores(run, out);
            }
            Ok(())
        })
    }
}

impl Planes<'_> {
    fn cells(&self) -> usize {
        self.grid[0] * self.grid[1]
    }

    /// A function of one of the anchor's channels, in a run of cells.
    fn mapped(&self, function: Activation, channel: usize, run: &Range<usize>) -> [f32; RUN] {
        let source = &units(self.own, channel..channel + 1, self.cells())[run.clone()];
        let mut values = [0.0; RUN];
        ukernel::map(self.isa, function, None, Some(source), &mut values[..run.len()]);
        values
    }

    fn confidences(&self, run: &Range<usize>) -> [f32; RUN] {
        let mut confidences = self.mapped(Activation::Sigmoid, YoloBox::CONFIDENCE, run);
        if let Some(share) = self.op.overlap_share {
            for (confidence, overlap) in confidences.iter_mut().zip(&self.overlaps[run.clone()]) {
                let overlap = (1.0 + (-overlap).exp()).recip();
                *confidence = confidence.powf(1.0 - share as f32) * overlap.powf(share as f32);
            }
        }
        confidences
    }

    /// Decodes the boxes of a run of cells, for an image of this width and height.
    fn boxes(&self, run: Range<usize>, sides: [f32; 2], out: &mut [[f32; 4]]) {
        let [columns, _] = self.grid;
        for (axis, side) in sides.into_iter().enumerate() {
            let centres = self.mapped(Activation::Sigmoid, YoloBox::CENTRE + axis, &run);
            let growths = self.mapped(Activation::Exp, YoloBox::SIZE + axis, &run);
            let per_cell = side / self.grid[axis] as f32;
            let half_anchor =
                (self.op.anchors[self.anchor][axis] / self.op.downsampling / 2.0) as f32 * per_cell;
            for (index, corners) in out.iter_mut().enumerate() {
                let cell = run.start + index;
                let position = if axis == 0 { cell % columns } else { cell / columns };
                let shift = (centres[index] - 0.5) * self.op.stretch as f32;
                let centre = (position as f32 + shift + 0.5) * per_cell;
                let low = centre - growths[index] * half_anchor;
                let high = centre + growths[index] * half_anchor;
                corners[axis] = if self.op.clips { low.max(0.0) } else { low };
                corners[axis + 2] = if self.op.clips { high.min(side - 1.0) } else { high };
            }
        }
        for (corners, confidence) in out.iter_mut().zip(self.confidences(&run)) {
            if f64::from(confidence) < self.op.threshold {
                *corners = [0.0; 4];
            }
        }
    }

    /// Computes the scores of a run of cells.
    fn scores(&self, run: Range<usize>, out: &mut [f32]) {
        let classes = self.op.classes;
        let logits = &self.own[YoloBox::CLASSES * self.cells() + run.start..];
        let logits = Matrix::strided(logits, classes, run.len(), self.cells());
        ukernel::transpose(self.isa, logits, MatrixMut::new(out, classes));
        ukernel::map(self.isa, Activation::Sigmoid, None, None, out);
        for (scores, confidence) in out.chunks_exact_mut(classes).zip(self.confidences(&run)) {
            if f64::from(confidence) < self.op.threshold {
                scores.fill(0.0);
                continue;
            }
            for score in scores {
                *score *= confidence;
            }
        }
    }
}
