//! Tensor arrays.

use phi::ops::ArrayOp;
use phi::{DType, Result};

use crate::translator::import::Import;
use crate::translator::source_op::SourceOp;

pub(super) const IMPORTS: &[Import] = &[
    Import::new(create).pir(&["create_array"]),
    Import::new(|op| op.emit_unary(ArrayOp::Length))
        .pir(&["array_length"])
        .legacy(&["lod_array_length"], &["X"]),
    Import::new(read)
        .pir(&["array_read", "slice_array_dense"])
        .legacy(&["read_from_array"], &["X", "I", "X_W"]),
    Import::new(write).pir(&["array_write"]),
    Import::new(legacy_write).legacy(&["write_to_array"], &["X", "I"]),
    Import::new(slice).pir(&["slice_array"]),
    Import::new(pop).pir(&["array_pop"]),
    Import::new(join)
        .pir(&["array_to_tensor", "tensor_array_to_tensor"])
        .legacy(&["tensor_array_to_tensor"], &["X"])
        .outputs(&["Out", "OutIndex"]),
];

fn create(op: &mut SourceOp) -> Result<()> {
    let dtype = op.attr_or("dtype", None)?.unwrap_or(DType::F32);
    op.constant(dtype, &[0], Vec::new()).and_then(|empty| op.give(empty))
}

pub(super) fn read(op: &mut SourceOp) -> Result<()> {
    let operands = [op.input(0)?, op.indices(1, "starts")?];
    op.skip_operand(2);
    op.push(ArrayOp::Read, &operands).and_then(|element| op.give(element))
}

fn write(op: &mut SourceOp) -> Result<()> {
    let [array, x, index] = op.inputs()?;
    op.emit(ArrayOp::Write, &[array, index, x])
}

fn legacy_write(op: &mut SourceOp) -> Result<()> {
    let [x, index] = op.inputs()?;
    let array = match *op.output_variables(0) {
        [array] if op.scope.is_bound(array) => op.scope.read_tensor(array)?,
        _ => op.constant(op.dtype(x), &[0], Vec::new())?,
    };
    op.emit(ArrayOp::Write, &[array, index, x])
}

pub(super) fn slice(op: &mut SourceOp) -> Result<()> {
    let operands = [op.input(0)?, op.indices(1, "starts")?, op.indices(2, "ends")?];
    op.emit(ArrayOp::Slice, &operands)
}

fn pop(op: &mut SourceOp) -> Result<()> {
    let operands = [op.input(0)?, op.indices(1, "index")?];
    let (rest, element) = (op.push(ArrayOp::Remove, &operands)?, op.push(ArrayOp::Read, &operands)?);
    op.overwrite(0, rest).and(op.give(rest)).and_then(|()| op.bind(1, &[element]))
}

fn join(op: &mut SourceOp) -> Result<()> {
    let join = ArrayOp::Join { axis: op.attr_or("axis", 0)?, stacks: op.attr_or("use_stack", false)? };
    op.input(0).and_then(|array| op.emit_each(join, &[array]))
}
