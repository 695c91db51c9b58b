//! Tracing the best sequences back.

use smallvec::smallvec;

use crate::ops::rules::{floats, one, reals};
use crate::ops::wide::{Ints, Wide, fill, integers, widened};
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::{Shape, unify};
use crate::{DType, DenseTensor, Fact, Result};

/// The best tags of each sequence. Operands: scores `[batch, steps, tags]`, transitions `[tags, tags]` and
/// lengths. It gives the paths' scores, and the paths, padded with zeros to the longest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Viterbi {
    /// Whether the last row of transitions leads from the start, and the one before it to the end.
    pub has_ends: bool,
}

impl Op for Viterbi {
    fn name(&self) -> &'static str {
        "viterbi_decode"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, &inputs[..2]).map(|_| smallvec![inputs[0], DType::I64])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let scores = inputs[0].with_rank(3, "the tensor of scores")?;
        for tags in inputs[1].with_rank(2, "the tensor of transitions")? {
            unify(tags, scores[2], "the transitions do not fit the tags")?;
        }
        enforce_ge!(
            scores[2].unwrap_or(2),
            1 + usize::from(self.has_ends),
            InvalidArgument,
            "there are too few tags"
        );
        let batch = unify(
            inputs[2].with_rank(1, "the tensor of lengths")?[0],
            scores[0],
            "the lengths do not fit the batch",
        )?;
        Ok(smallvec![Shape::from_elem(batch, 1), Shape::from_slice(&[batch, None])])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let (scores, transitions, lengths) =
            (Wide::<f64>::of(inputs[0])?, Wide::<f64>::of(inputs[1])?, Ints::of(inputs[2])?);
        let [batch, steps, tags] = [0, 1, 2].map(|axis| inputs[0].dims()[axis]);
        let edge =
            |row: usize, tag: usize| if self.has_ends { transitions[(tags - row) * tags + tag] } else { 0.0 };
        let best = |totals: &mut dyn Iterator<Item = f64>| {
            totals
                .enumerate()
                .reduce(|best, next| if next.1 > best.1 { next } else { best })
                .unwrap_or_default()
        };
        let (mut totals, mut paths) = (Vec::new(), Vec::new());
        for (sequence, &length) in lengths.iter().enumerate() {
            enforce!(
                (1..=steps as i64).contains(&length),
                OutOfRange,
                "a sequence of {steps} steps has the length {length}"
            );
            let mut rows = scores[sequence * steps * tags..].chunks(tags).take(length as usize);
            let mut sums: Vec<_> = rows
                .next()
                .into_iter()
                .flatten()
                .enumerate()
                .map(|(tag, score)| score + edge(1, tag))
                .collect();
            let mut origins = Vec::<Vec<usize>>::new();
            for row in rows {
                let arrivals = (0..tags)
                    .map(|to| best(&mut (0..tags).map(|from| sums[from] + transitions[from * tags + to])));
                let (from, next) = arrivals.zip(row).map(|((from, sum), score)| (from, sum + score)).unzip();
                origins.push(from);
                sums = next;
            }
            let (last, total) = best(&mut (0..tags).map(|tag| sums[tag] + edge(2, tag)));
            paths.push(origins.iter().rev().fold(vec![last], |mut path, from| {
                path.push(from[path[path.len() - 1]]);
                path
            }));
            totals.push(total);
        }
        let longest = paths.iter().map(Vec::len).max().unwrap_or(0);
        let padded = paths
            .into_iter()
            .flat_map(|path| path.into_iter().rev().chain(std::iter::repeat(0)).take(longest));
        (outputs[0], outputs[1]) = (
            DenseTensor::zeros(inputs[0].dtype(), &[batch])?,
            integers(DType::I64, &[batch, longest], padded)?,
        );
        fill(&mut outputs[0], totals)
    }

    fn decides_shapes(&self) -> bool {
        true
    }
}

/// The tokens of each beam. Operands: the tokens chosen and the beams that they extend, both `[steps, batch, beams]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GatherTree;

impl Op for GatherTree {
    fn name(&self) -> &'static str {
        "gather_tree"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        reals(self, inputs)
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let extents = inputs[0]
            .with_rank(3, "the tensor of tokens")?
            .into_iter()
            .zip(inputs[1].with_rank(3, "the tensor of parents")?);
        one(extents
            .map(|(own, parents)| unify(parents, own, "the parents do not fit the tokens"))
            .collect::<Result<Shape>>()?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let [steps, batch, beams] = [0, 1, 2].map(|axis| inputs[0].dims()[axis]);
        widened::<i64>(inputs, &mut outputs[0], |data, out| {
            for (sequence, last) in (0..batch * beams).map(|index| (index / beams, index % beams)) {
                let mut beam = last as i64;
                for row in (0..steps).rev().map(|step| (step * batch + sequence) * beams) {
                    enforce!(
                        (0..beams as i64).contains(&beam),
                        OutOfRange,
                        "the parent {beam} is not one of {beams} beams"
                    );
                    (out[row + last], beam) = (data[0][row + beam as usize], data[1][row + beam as usize]);
                }
            }
            Ok(())
        })
    }
}
