//! Joining and dividing tensors, and the packing of PIR's lists, which leaves nothing in the IR.

use phi::ops::{Concat, Sections, Split, Unsqueeze};
use phi::{Result, bail, enforce_le};

use super::{Import, SourceOp};

/// A bound on what a file can have allocated by naming one number.
pub(super) const MAX_PARTS: usize = 1 << 16;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(pack).pir(&["builtin.combine"]),
    Import::new(unpack).pir(&["builtin.split"]),
    Import::new(pick).pir(&["builtin.slice"]),
    Import::new(concat).pir(&["concat"]).legacy(&["concat"], &["X", "AxisTensor"]),
    Import::new(stack).pir(&["stack"]).legacy(&["stack"], &["X"]).outputs(&["Y"]),
    Import::new(|op| split(op, 2))
        .pir(&["split"])
        .legacy(&["split"], &["X", "SectionsTensorList", "AxisTensor"]),
    Import::new(|op| split(op, 1)).pir(&["split_with_num"]),
];

fn pack(op: &mut SourceOp) -> Result<()> {
    let items = (0..op.operand_count()).map(|position| op.input(position)).collect::<Result<Vec<_>>>()?;
    op.bind(0, &items)
}

fn unpack(op: &mut SourceOp) -> Result<()> {
    op.list(0)?.into_iter().enumerate().try_for_each(|(position, item)| op.bind(position, &[item]))
}

fn pick(op: &mut SourceOp) -> Result<()> {
    let (items, index): (_, usize) = (op.list(0)?, op.attr("index")?);
    let Some(&item) = items.get(index) else {
        bail!(OutOfRange, "a list of {} has no item {index}", items.len())
    };
    op.bind(0, &[item])
}

fn concat(op: &mut SourceOp) -> Result<()> {
    let (parts, axis) = (op.list(0)?, op.known_or(1, "axis", 0)?);
    op.emit(Concat { axis }, &parts)
}

fn stack(op: &mut SourceOp) -> Result<()> {
    let (mut parts, axis) = (op.list(0)?, op.attr_or("axis", 0)?);
    for part in &mut parts {
        *part = op.push(Unsqueeze(vec![axis]), &[*part])?;
    }
    op.emit(Concat { axis }, &parts)
}

fn split(op: &mut SourceOp, axis_position: usize) -> Result<()> {
    let (x, axis, parts) = (op.input(0)?, op.known_or(axis_position, "axis", 0)?, op.attr_or("num", 0)?);
    let lengths = op.known::<i64>(1, "sections")?.unwrap_or_default();
    enforce_le!(parts, MAX_PARTS, ResourceExhausted, "the number of parts exceeds the limit");
    let sections = match parts {
        0 => Sections::Sized(lengths.into_iter().map(|len| len.try_into().ok()).collect()),
        _ => Sections::Equal(parts),
    };
    op.emit(Split { axis, sections }, &[x])
}
