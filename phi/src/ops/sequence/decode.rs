//! Decoding: finding the best sequences, and tracing them back from their ends.

use smallvec::smallvec;

use crate::ops::buffer::Buffer;
use crate::ops::rules::{floats, one, reals};
use crate::ops::wide::{Ints, Reals, real_tensor, store};
use crate::ops::{Op, PerResult, Shapes};
use crate::shape::{Shape, unify, unify_all};
use crate::{DType, DenseTensor, Fact, Result};

/// The best tags of each sequence. Operands: scores `[batch, steps, tags]`, transitions `[tags, tags]` and
/// lengths. It gives the paths' scores, and the paths, padded with zeros to the longest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Viterbi {
    /// Whether the last row of transitions leads from the start, and the one before it to the end.
    pub has_ends: bool,
}

/// A tag, and the score of the best path through it.
#[derive(Clone, Copy, Default)]
struct Candidate {
    tag: usize,
    score: f64,
}

/// The first of the tags that have the highest score.
fn best_tag(tags: usize, score: impl Fn(usize) -> f64) -> Candidate {
    let candidates = (0..tags).map(|tag| Candidate { tag, score: score(tag) });
    candidates.reduce(|best, next| if next.score > best.score { next } else { best }).unwrap_or_default()
}

impl Viterbi {
    /// Writes the best tags of one sequence to `path`, which has a place for each step, and returns their score.
    fn decode(&self, scores: &[f64], transitions: &[f64], tags: usize, path: &mut [i64]) -> Result<f64> {
        let from_start = |tag: usize| if self.has_ends { transitions[(tags - 1) * tags + tag] } else { 0.0 };
        let to_end = |tag: usize| if self.has_ends { transitions[(tags - 2) * tags + tag] } else { 0.0 };

        // `totals` has the score of the best path so far to each tag. For each step after the first, `origins` has
        // the tag from which that path came.
        let mut totals = Buffer::collect((0..tags).map(|tag| scores[tag] + from_start(tag)))?;
        let mut next_totals = Buffer::zeros(tags)?;
        let mut origins = Buffer::with_capacity((path.len() - 1) * tags)?;
        for step in 1..path.len() {
            for to in 0..tags {
                let origin = best_tag(tags, |from| totals[from] + transitions[from * tags + to]);
                origins.push(origin.tag)?;
                next_totals[to] = origin.score + scores[step * tags + to];
            }
            std::mem::swap(&mut totals, &mut next_totals);
        }

        let end = best_tag(tags, |tag| totals[tag] + to_end(tag));
        let mut tag = end.tag;
        for step in (1..path.len()).rev() {
            path[step] = tag as i64;
            tag = origins[(step - 1) * tags + tag];
        }
        path[0] = tag as i64;
        Ok(end.score)
    }
}

impl Op for Viterbi {
    fn name(&self) -> &'static str {
        "viterbi_decode"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<PerResult<DType>> {
        floats(self, &inputs[..2])?;
        Ok(smallvec![inputs[0], DType::I64])
    }

    fn shapes(&self, inputs: &[&Fact]) -> Shapes {
        let scores = inputs[0].with_rank(3, "the tensor of scores")?;
        let tags = scores[2];
        let transitions = inputs[1].with_rank(2, "the tensor of transitions")?;
        unify_all(&transitions, &[tags, tags], "the transitions do not fit the tags")?;
        let fewest_tags = 1 + usize::from(self.has_ends);
        enforce_ge!(tags.unwrap_or(fewest_tags), fewest_tags, InvalidArgument, "there are too few tags");
        let lengths = inputs[2].with_rank(1, "the tensor of lengths")?;
        let batch = unify(lengths[0], scores[0], "the lengths do not fit the batch")?;
        Ok(smallvec![Shape::from_elem(batch, 1), Shape::from_slice(&[batch, None])])
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let scores = Reals::of(inputs[0])?;
        let transitions = Reals::of(inputs[1])?;
        let lengths = Ints::of(inputs[2])?;
        let batch = inputs[0].dims()[0];
        let steps = inputs[0].dims()[1];
        let tags = inputs[0].dims()[2];
        let mut longest = 0;
        for &length in lengths.iter() {
            enforce!(
                (1..=steps as i64).contains(&length),
                OutOfRange,
                "a sequence of {steps} steps has the length {length}"
            );
            longest = longest.max(length as usize);
        }

        outputs[1] = DenseTensor::zeros(DType::I64, &[batch, longest])?;
        let paths = outputs[1].data_mut::<i64>()?;
        let mut totals = Buffer::new();
        for (sequence, &length) in lengths.iter().enumerate() {
            let path = &mut paths[sequence * longest..][..length as usize];
            totals.push(self.decode(&scores[sequence * steps * tags..], &transitions, tags, path)?)?;
        }
        outputs[0] = real_tensor(inputs[0].dtype(), &[batch], totals.iter().copied())?;
        Ok(())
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
        let tokens = inputs[0].with_rank(3, "the tensor of tokens")?;
        let parents = inputs[1].with_rank(3, "the tensor of parents")?;
        one(unify_all(&parents, &tokens, "the parents do not fit the tokens")?)
    }

    fn reference(&self, inputs: &[&DenseTensor], outputs: &mut [DenseTensor]) -> Result<()> {
        let tokens = Ints::of(inputs[0])?;
        let parents = Ints::of(inputs[1])?;
        let steps = inputs[0].dims()[0];
        let batch = inputs[0].dims()[1];
        let beams = inputs[0].dims()[2];
        let mut traced = Buffer::zeros(tokens.len())?;
        for sequence in 0..batch {
            for final_beam in 0..beams {
                let mut beam = final_beam as i64;
                for step in (0..steps).rev() {
                    enforce!(
                        (0..beams as i64).contains(&beam),
                        OutOfRange,
                        "the parent {beam} is not one of {beams} beams"
                    );
                    let row = (step * batch + sequence) * beams;
                    traced[row + final_beam] = tokens[row + beam as usize];
                    beam = parents[row + beam as usize];
                }
            }
        }
        store(&mut outputs[0], &traced)
    }
}
