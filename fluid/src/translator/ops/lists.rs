//! Joining and dividing tensors, and the packing of PIR's lists, which leaves nothing in the IR.

use phi::ops::{Concat, Sections, Select, Split, Squeeze};
use phi::{DType, Result, bail, enforce_le};

use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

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
    Import::new(unstack).both(&["unstack", "unbind"], &["X"]).outputs(&["Y|Out"]).ignoring(&["num"]),
    Import::new(broadcast).both(&["broadcast_tensors"], &["X"]),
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
    let mut parts = op.list(0)?;
    if op.is_array(0) {
        let axis = op.known_or(1, "axis", 0)?;
        return op
            .push(phi::ops::ArrayOp::Join { axis, stacks: false }, &parts[..1])
            .and_then(|y| op.give(y));
    }
    // Paddle passes over an empty vector, whatever the others' rank.
    if parts.iter().any(|&part| op.fact(part).rank() > Some(1)) {
        parts.retain(|part| op.fact(*part).dims().is_none_or(|dims| dims[..] != [0]));
    }
    op.with_axis(1, "axis", 0, &parts, |axis| Concat { axis }).and_then(|results| op.give(results[0]))
}

fn stack(op: &mut SourceOp) -> Result<()> {
    let (parts, axis) = (op.list(0)?, op.attr_or("axis", 0)?);
    op.stack(&parts, axis).and_then(|y| op.give(y))
}

fn split(op: &mut SourceOp, axis_position: usize) -> Result<()> {
    let (x, parts) = (op.input(0)?, op.attr_or("num", 0)?);
    enforce_le!(parts, MAX_PARTS, ResourceExhausted, "the number of parts exceeds the limit");
    let sized = |lengths: &[i64]| Sections::Sized(lengths.iter().map(|&len| len.try_into().ok()).collect());
    let lengths = if axis_position == 1 { None } else { op.vector(1, "sections", DType::I64)? };
    let results = match lengths.filter(|_| parts == 0).map(|lengths| op.fact(lengths).clone()) {
        Some(phi::Fact { value: None, .. }) => {
            let (axis, example) = (op.known_or(axis_position, "axis", 0)?, vec![1; op.result_count(0)]);
            op.with_numbers(1, "sections", &example, &[x], move |lengths| {
                Ok(Split { axis, sections: sized(lengths) })
            })?
        }
        known => {
            let lengths = known.and_then(|known| known.value);
            let sections = lengths.map_or(Ok(Sections::Equal(parts)), |lengths| lengths.data().map(sized))?;
            op.with_axis(axis_position, "axis", 0, &[x], move |axis| Split {
                axis,
                sections: sections.clone(),
            })?
        }
    };
    op.bind(0, &results)
}

fn unstack(op: &mut SourceOp) -> Result<()> {
    let (x, axis) = (op.input(0)?, op.attr_or("axis", 0)?);
    let parts =
        op.push_many(Split { axis, sections: Sections::Sized(vec![Some(1); op.result_count(0)]) }, &[x])?;
    let parts =
        parts.into_iter().map(|part| op.push(Squeeze(vec![axis]), &[part])).collect::<Result<Vec<_>>>()?;
    op.bind(0, &parts)
}

fn broadcast(op: &mut SourceOp) -> Result<()> {
    let (tensors, flag) = (op.list(0)?, op.full(DType::Bool, &[], 0.0)?);
    // Only its shape is read, so it is never computed.
    let model = tensors.iter().try_fold(flag, |model, &x| {
        op.push(Select, &[model, x, x]).and_then(|both| op.cast(both, DType::Bool))
    })?;
    tensors
        .into_iter()
        .map(|x| op.expand_like(x, model))
        .collect::<Result<Vec<_>>>()
        .and_then(|tensors| op.bind(0, &tensors))
}
