//! Einstein summation, as transposes and matrix products.

use phi::ops::{Binary, MatMul, Reduction};
use phi::{Result, bail, enforce, enforce_eq};

use super::matrix::diagonal_of;
use crate::ir::ValueId;
use crate::translator::geometry::Extent;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[Import::new(einsum).both(&["einsum"], &["Operands"])];

/// A tensor with a label for each axis. The axes of an ellipsis get digits, counting from the end.
struct Term {
    value: ValueId,
    labels: Vec<char>,
}

fn labels(text: &str, ellipsis: usize) -> Vec<char> {
    let digits: String = ('0'..='9').take(ellipsis).collect();
    text.replacen("...", &digits.chars().rev().collect::<String>(), 1).chars().collect()
}

impl Term {
    fn axis(&self, label: char) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// Takes the diagonal wherever a label is repeated, and sums over those that nothing else needs.
    fn reduced(mut self, op: &mut SourceOp, needed: &[char]) -> Result<Self> {
        while let Some((first, second)) =
            (0..self.labels.len()).find_map(|i| Some((self.axis(self.labels[i]).filter(|&j| j < i)?, i)))
        {
            self.value = diagonal_of(op, self.value, [first as i64, second as i64], 0)?;
            let label = self.labels.remove(second);
            self.labels.remove(first);
            self.labels.push(label);
        }
        let summed: Vec<_> = (0..)
            .zip(&self.labels)
            .filter(|(_, label)| !needed.contains(label))
            .map(|(axis, _)| axis)
            .collect();
        if !summed.is_empty() {
            self.value = op.reduce(Reduction::Sum, self.value, &summed, false)?;
            self.labels.retain(|label| needed.contains(label));
        }
        Ok(self)
    }

    /// With its axes in the order of `labels`, and one of extent 1 for each that it lacks.
    fn arranged(&self, op: &mut SourceOp, labels: &[char]) -> Result<ValueId> {
        let order: Vec<_> = labels.iter().filter_map(|&label| self.axis(label)).collect();
        let absent: Vec<_> = (0..)
            .zip(labels)
            .filter(|(_, label)| !self.labels.contains(label))
            .map(|(axis, _)| axis)
            .collect();
        op.transpose(self.value, &order).and_then(|value| op.unsqueeze(value, &absent))
    }

    /// As a batch of matrices, whose rows and columns join these axes.
    fn matrices(&self, op: &mut SourceOp, batch: &[char], sides: [&[char]; 2]) -> Result<ValueId> {
        let sides = sides.map(|side| if side.is_empty() { &['_'] } else { side });
        let mut value = self.arranged(op, &[batch, sides[0], sides[1]].concat())?;
        for (first, side) in (batch.len() as i64..).zip(sides) {
            value = op.flatten(value, first, first + side.len() as i64 - 1)?;
        }
        Ok(value)
    }

    fn times(self, op: &mut SourceOp, other: Self, needed: &[char]) -> Result<Self> {
        let of = |term: &Self, keep: &dyn Fn(&char) -> bool| {
            term.labels.iter().copied().filter(keep).collect::<Vec<_>>()
        };
        let (rows, columns) = (
            of(&self, &|label| !other.labels.contains(label)),
            of(&other, &|label| !self.labels.contains(label)),
        );
        let (batch, depth): (Vec<_>, Vec<_>) = of(&self, &|label| other.labels.contains(label))
            .into_iter()
            .partition(|label| needed.contains(label));
        let labels = [&batch[..], &rows, &columns].concat();
        if depth.is_empty() {
            let factors = [self.arranged(op, &labels)?, other.arranged(op, &labels)?];
            return Ok(Self { value: op.push(Binary::Multiply, &factors)?, labels });
        }
        let factors =
            [self.matrices(op, &batch, [&rows, &depth])?, other.matrices(op, &batch, [&depth, &columns])?];
        let product = op.push(MatMul::default(), &factors)?;
        let mut shape = vec![Extent::from(0); batch.len()];
        for (term, own) in [(&self, &rows), (&other, &columns)] {
            for axis in own.iter().filter_map(|&label| term.axis(label)) {
                shape.push(op.extent(term.value, axis as i64)?.into());
            }
        }
        Ok(Self { value: op.reshape_to(product, &shape)?, labels })
    }
}

fn einsum(op: &mut SourceOp) -> Result<()> {
    let (operands, equation) = (op.list(0)?, op.attr::<String>("equation")?.replace(' ', ""));
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let is_valid = |text: &str| text.replacen("...", "", 1).chars().all(|c| c.is_ascii_alphabetic());
    enforce!(left.split(',').chain(right).all(is_valid), InvalidArgument, "{equation:?} is not an equation");
    enforce_eq!(
        operands.len(),
        left.split(',').count(),
        InvalidArgument,
        "the equation is for another number of operands"
    );
    let (mut terms, mut widest) = (Vec::new(), 0);
    for (text, value) in left.split(',').zip(operands) {
        let (rank, named) = (op.rank(value)?, labels(text, 0).len());
        let labels = labels(text, rank.saturating_sub(named));
        enforce_eq!(labels.len(), rank, InvalidArgument, "{text:?} does not fit its operand's rank");
        widest = widest.max(rank - named);
        terms.push(Term { value, labels });
    }
    let once = (('A'..='Z').chain('a'..='z')).filter(|&label| left.matches(label).count() == 1);
    let result =
        labels(&right.map_or_else(|| format!("...{}", String::from_iter(once)), str::to_owned), widest);
    let mut product = None::<Term>;
    while !terms.is_empty() {
        let term = terms.remove(0);
        let later: Vec<_> = terms.iter().flat_map(|term| &term.labels).chain(&result).copied().collect();
        let term = term.reduced(
            op,
            &[&later[..], product.as_ref().map_or(&[][..], |product| &product.labels)].concat(),
        )?;
        product = Some(match product {
            Some(earlier) => earlier.times(op, term, &later)?.reduced(op, &later)?,
            None => term,
        });
    }
    let Some(product) = product.filter(|product| product.labels.len() == result.len()) else {
        bail!(InvalidArgument, "the result of {equation:?} has a label twice, or one that no operand has")
    };
    product.arranged(op, &result).and_then(|y| op.give(y))
}
