//! The import of Einstein summation, as transposes and matrix products.
//!
//! The operands are multiplied from left to right. An axis is summed over as soon as neither a later operand nor
//! the result has its label.

use std::collections::BTreeMap;

use phi::ops::{Binary, MatMul, Reduction};
use phi::{Result, bail, enforce, enforce_eq};

use super::matrix::diagonal_of;
use crate::ir::ValueId;
use crate::translator::geometry::Extent;
use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[Import::new(einsum).both(&["einsum"], &["Operands"])];

/// The name of an axis. It is a letter, or a digit for an axis that an ellipsis stands for.
type Label = char;

const ELLIPSIS: &str = "...";
/// No tensor has this label, so asking for it gives a new axis of extent 1.
const NEW_AXIS: Label = '_';

fn einsum(op: &mut SourceOp) -> Result<()> {
    let operands = op.list(0)?;
    let text = op.attr::<String>("equation")?.replace(' ', "");
    let equation = Equation::parse(&text)?;
    let terms = equation.label_operands(op, &operands)?;
    let result_labels = equation.result_labels(&terms);

    match contract(op, terms, &result_labels)? {
        Some(product) if product.labels.len() == result_labels.len() => {
            let result = product.arrange(op, &result_labels)?;
            op.give(result)
        }
        _ => bail!(InvalidArgument, "the result of {text:?} has a label twice, or one that no operand has"),
    }
}

/// Multiplies the terms, if there are any, and sums over every label that the result lacks.
fn contract(op: &mut SourceOp, terms: Vec<Term>, result_labels: &[Label]) -> Result<Option<Term>> {
    // For each label, this is the index of the last term that has it. The result comes after all terms.
    let mut last_uses = BTreeMap::new();
    for (index, term) in terms.iter().enumerate() {
        last_uses.extend(term.labels.iter().map(|&label| (label, index)));
    }
    last_uses.extend(result_labels.iter().map(|&label| (label, terms.len())));

    let mut product: Option<Term> = None;
    for (index, term) in terms.into_iter().enumerate() {
        last_uses.retain(|_, last_use| *last_use > index);
        let needed_later: Vec<Label> = last_uses.keys().copied().collect();
        let term = term.take_diagonals(op)?;
        product = Some(match product {
            None => term.sum_all_but(op, &needed_later)?,
            Some(earlier) => {
                let needed = [&needed_later[..], &earlier.labels].concat();
                let term = term.sum_all_but(op, &needed)?;
                earlier.multiply(op, &term, &needed_later)?.sum_all_but(op, &needed_later)?
            }
        });
    }
    Ok(product)
}

/// The two sides of an equation such as `ij,jk->ik`.
struct Equation<'a> {
    /// The subscripts of the operands, separated by commas.
    operands: &'a str,
    /// The subscripts of the result, unless they are implicit.
    result: Option<&'a str>,
}

impl<'a> Equation<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let equation = match text.split_once("->") {
            Some((operands, result)) => Self { operands, result: Some(result) },
            None => Self { operands: text, result: None },
        };
        for subscripts in equation.operands.split(',').chain(equation.result) {
            let is_valid = expand_subscripts(subscripts, 0).iter().all(Label::is_ascii_alphabetic);
            enforce!(is_valid, InvalidArgument, "{text:?} is not an equation");
        }
        Ok(equation)
    }

    /// Gives each axis of each operand its label.
    fn label_operands(&self, op: &SourceOp, operands: &[ValueId]) -> Result<Vec<Term>> {
        enforce_eq!(
            operands.len(),
            self.operands.split(',').count(),
            InvalidArgument,
            "the equation is for another number of operands"
        );
        let mut terms = Vec::new();
        for (subscripts, &value) in self.operands.split(',').zip(operands) {
            let rank = op.rank(value)?;
            let letter_count = expand_subscripts(subscripts, 0).len();
            let labels = expand_subscripts(subscripts, rank.saturating_sub(letter_count));
            enforce_eq!(
                labels.len(),
                rank,
                InvalidArgument,
                "{subscripts:?} does not fit its operand's rank"
            );
            terms.push(Term { value, labels });
        }
        Ok(terms)
    }

    /// An implicit result has the axes of the ellipsis, and then the letters that occur once, in ASCII order.
    fn result_labels(&self, terms: &[Term]) -> Vec<Label> {
        let ellipsis_rank = terms.iter().map(Term::ellipsis_rank).max().unwrap_or(0);
        if let Some(subscripts) = self.result {
            return expand_subscripts(subscripts, ellipsis_rank);
        }
        let mut labels = expand_subscripts(ELLIPSIS, ellipsis_rank);
        let letters = ('A'..='Z').chain('a'..='z');
        labels.extend(letters.filter(|&letter| self.operands.matches(letter).count() == 1));
        labels
    }
}

/// The labels that subscripts stand for. The digits of an ellipsis count down to 0, so that ellipses of different
/// ranks line up at their ends, as in broadcasting.
fn expand_subscripts(subscripts: &str, ellipsis_rank: usize) -> Vec<Label> {
    let Some((before, after)) = subscripts.split_once(ELLIPSIS) else { return subscripts.chars().collect() };
    let digits = (b'0'..=b'9').take(ellipsis_rank).rev().map(Label::from);
    before.chars().chain(digits).chain(after.chars()).collect()
}

/// A tensor with a label for each axis.
struct Term {
    value: ValueId,
    labels: Vec<Label>,
}

impl Term {
    /// The first axis that has this label.
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn ellipsis_rank(&self) -> usize {
        self.labels.iter().filter(|label| label.is_ascii_digit()).count()
    }

    /// The first two axes that have the same label.
    fn repeated_axes(&self) -> Option<[usize; 2]> {
        for (second, &label) in self.labels.iter().enumerate() {
            let first = self.axis(label)?;
            if first < second {
                return Some([first, second]);
            }
        }
        None
    }

    /// Takes the diagonal wherever a label is repeated, until all labels differ.
    fn take_diagonals(mut self, op: &mut SourceOp) -> Result<Self> {
        while let Some([first, second]) = self.repeated_axes() {
            self.value = diagonal_of(op, self.value, [first as i64, second as i64], 0)?;
            let label = self.labels.remove(second);
            self.labels.remove(first);
            self.labels.push(label);
        }
        Ok(self)
    }

    /// Sums over the axes whose labels are not among those to keep.
    fn sum_all_but(mut self, op: &mut SourceOp, kept: &[Label]) -> Result<Self> {
        let summed_axes = axes_missing_from(&self.labels, kept);
        if !summed_axes.is_empty() {
            self.value = op.reduce(Reduction::Sum, self.value, &summed_axes, false)?;
            self.labels.retain(|label| kept.contains(label));
        }
        Ok(self)
    }

    /// The tensor with its axes in the order of `labels`, and an axis of extent 1 for each label that it lacks.
    fn arrange(&self, op: &mut SourceOp, labels: &[Label]) -> Result<ValueId> {
        let order: Vec<_> = labels.iter().filter_map(|&label| self.axis(label)).collect();
        let transposed = op.transpose(self.value, &order)?;
        op.unsqueeze(transposed, &axes_missing_from(labels, &self.labels))
    }

    /// The tensor as `[batch..., rows, columns]`, where the rows and the columns each merge any number of axes.
    fn to_matrices(
        &self,
        op: &mut SourceOp,
        batch: &[Label],
        rows: &[Label],
        columns: &[Label],
    ) -> Result<ValueId> {
        let rows = if rows.is_empty() { &[NEW_AXIS] } else { rows };
        let columns = if columns.is_empty() { &[NEW_AXIS] } else { columns };
        let arranged = self.arrange(op, &[batch, rows, columns].concat())?;
        let row_axis = batch.len() as i64;
        let with_merged_rows = op.flatten(arranged, row_axis, row_axis + rows.len() as i64 - 1)?;
        op.flatten(with_merged_rows, row_axis + 1, row_axis + columns.len() as i64)
    }

    /// The extents of the axes that have these labels.
    fn extents(&self, op: &mut SourceOp, labels: &[Label]) -> Result<Vec<Extent>> {
        let mut extents = Vec::new();
        for axis in labels.iter().filter_map(|&label| self.axis(label)) {
            extents.push(op.extent(self.value, axis as i64)?.into());
        }
        Ok(extents)
    }

    /// Multiplies two terms, and sums over the labels that they share and that are not among those to keep.
    fn multiply(&self, op: &mut SourceOp, other: &Self, kept: &[Label]) -> Result<Self> {
        let ProductLabels { batch, rows, inner, columns } = ProductLabels::new(self, other, kept);
        let labels = [&batch[..], &rows, &columns].concat();
        if inner.is_empty() {
            let left = self.arrange(op, &labels)?;
            let right = other.arrange(op, &labels)?;
            return Ok(Self { value: op.push(Binary::Multiply, &[left, right])?, labels });
        }
        let left = self.to_matrices(op, &batch, &rows, &inner)?;
        let right = other.to_matrices(op, &batch, &inner, &columns)?;
        let product = op.push(MatMul::default(), &[left, right])?;

        // The merged axes are split again. An extent of 0 leaves a batch axis as it is.
        let mut shape = vec![Extent::Known(0); batch.len()];
        shape.extend(self.extents(op, &rows)?);
        shape.extend(other.extents(op, &columns)?);
        Ok(Self { value: op.reshape_to(product, &shape)?, labels })
    }
}

/// The labels of two terms, by their part in the product `[batch, rows, inner] @ [batch, inner, columns]`.
#[derive(Default)]
struct ProductLabels {
    batch: Vec<Label>,
    rows: Vec<Label>,
    inner: Vec<Label>,
    columns: Vec<Label>,
}

impl ProductLabels {
    fn new(left: &Term, right: &Term, kept: &[Label]) -> Self {
        let mut parts = Self::default();
        for &label in &left.labels {
            if !right.labels.contains(&label) {
                parts.rows.push(label);
            } else if kept.contains(&label) {
                parts.batch.push(label);
            } else {
                parts.inner.push(label);
            }
        }
        parts.columns.extend(right.labels.iter().filter(|label| !left.labels.contains(label)));
        parts
    }
}

/// The positions in `labels` of those that `others` lacks.
fn axes_missing_from(labels: &[Label], others: &[Label]) -> Vec<i64> {
    (0..labels.len()).filter(|&axis| !others.contains(&labels[axis])).map(|axis| axis as i64).collect()
}
