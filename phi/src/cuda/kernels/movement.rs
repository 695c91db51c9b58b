//! Operators that only move elements, of any type.

use std::sync::Arc;

use super::{INTEGERS, Walk, address, c_types};
use crate::cuda::launch::{Function, KernelSource, Launcher, index};
use crate::kernel::{Decline, Kernel, Launch, Prepare, PrepareContext, SpecialiseContext};
use crate::ops::{Concat, Embedding, Expand, Slice, Split, Transpose, along};
use crate::registry::KernelDef;
use crate::strided::Gather;
use crate::{Backend, DType, DenseTensor, DeviceContext, Op, Result, strided};

register!(Strided<Transpose>, "strided", DType::ALL);
register!(Strided<Slice>, "strided", DType::ALL);
register!(Strided<Expand>, "strided", DType::ALL);
register!(Strided<Concat>, "strided", DType::ALL);
register!(Strided<Split>, "strided", DType::ALL);
inventory::submit! {
    KernelDef::new::<LookUp>("look_up", Backend::Gpu, DType::ALL).operand_dtypes(&[(1, INTEGERS)]).needs_device()
}

fn source(name: &'static str, size: usize, index: &str) -> KernelSource {
    KernelSource::new(name, &[include_str!("movement.cu")]).define("SIZE", size).define("INDEX", index)
}

pub(super) fn sources() -> Vec<KernelSource> {
    [1, 2, 4, 8, 16]
        .into_iter()
        .flat_map(|size| [source("copy_strided", size, "i64"), source("look_up", size, "int")])
        .collect()
}

/// One strided copy. Each end is a tensor, its first element, and its strides along `dims`.
struct Piece<'a> {
    dims: &'a [usize],
    from: (&'a DenseTensor, usize, &'a [isize]),
    to: (&'a DenseTensor, usize, &'a [isize]),
}

type Copier<'a> = &'a dyn Fn(Piece) -> Result<()>;

trait Pieces: Op + Clone {
    fn pieces(&self, inputs: &[&DenseTensor], outputs: &[DenseTensor], copy: Copier) -> Result<()>;
}

impl<T: Op + Clone + Gather> Pieces for T {
    fn pieces(&self, inputs: &[&DenseTensor], outputs: &[DenseTensor], copy: Copier) -> Result<()> {
        let (first, dims, strides) = self.source(inputs, outputs[0].dims())?;
        copy(Piece {
            dims: &dims,
            from: (inputs[0], first, &strides),
            to: (&outputs[0], 0, &strided::dense(&dims)),
        })
    }
}

/// Visits each part of a tensor along an axis as a copy from the part to the whole.
fn parts<'a>(
    whole: &DenseTensor,
    parts: impl Iterator<Item = &'a DenseTensor>,
    axis: i64,
    copy: Copier,
) -> Result<()> {
    let ([rows, ..], mut start) = (along(whole, axis)?, 0);
    for part in parts.filter(|part| part.numel() > 0) {
        let (len, stride) = (part.numel() / rows, (whole.numel() / rows) as isize);
        copy(Piece {
            dims: &[rows, len],
            from: (part, 0, &[len as isize, 1]),
            to: (whole, start, &[stride, 1]),
        })?;
        start += len;
    }
    Ok(())
}

impl Pieces for Concat {
    fn pieces(&self, inputs: &[&DenseTensor], outputs: &[DenseTensor], copy: Copier) -> Result<()> {
        parts(&outputs[0], inputs.iter().copied(), self.axis, copy)
    }
}

impl Pieces for Split {
    fn pieces(&self, inputs: &[&DenseTensor], outputs: &[DenseTensor], copy: Copier) -> Result<()> {
        parts(inputs[0], outputs.iter(), self.axis, &|piece| {
            copy(Piece { from: piece.to, to: piece.from, ..piece })
        })
    }
}

struct Strided<T>(T, Function);

impl<T: Pieces> Prepare for Strided<T> {
    type Op = T;

    fn prepare(op: &T, context: &PrepareContext) -> Result<Self, Decline> {
        Ok(Self(op.clone(), Function::new(source("copy_strided", context.inputs[0].dtype.size(), "i64"))?))
    }
}

impl<T: Pieces> Kernel for Strided<T> {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl<T: Pieces> Launch for Strided<T> {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let at = |(tensor, first, _): (&DenseTensor, usize, &[isize])| {
            address(tensor).map(|start| start.wrapping_add(first * tensor.dtype().size()))
        };
        Launcher::on(context, |launcher| {
            self.0.pieces(inputs, outputs, &|Piece { dims, from, to }| {
                let (count, walk) = (dims.iter().product(), Walk::new(dims, [from.2, to.2]));
                launcher.launch(&self.1, count, &[&at(from)?, &at(to)?, &index(count)?, &walk])
            })
        })
    }
}

struct LookUp(Embedding, Function);

impl Prepare for LookUp {
    type Op = Embedding;

    fn prepare(op: &Embedding, context: &PrepareContext) -> Result<Self, Decline> {
        let [index, _] = c_types(context.inputs[1].dtype).ok_or("it does not cover these indices")?;
        Ok(Self(op.clone(), Function::new(source("look_up", context.inputs[0].dtype.size(), index))?))
    }
}

impl Kernel for LookUp {
    fn specialise(self: Arc<Self>, _: &SpecialiseContext) -> Result<Arc<dyn Launch>> {
        Ok(self)
    }
}

impl Launch for LookUp {
    fn run(
        &self,
        context: &DeviceContext,
        inputs: &[&DenseTensor],
        outputs: &mut [DenseTensor],
    ) -> Result<()> {
        let (table, out, Embedding { padding, shard }) = (inputs[0], &outputs[0], &self.0);
        let (rows, width) = (index(table.dims()[0])?, index(table.dims()[1])?);
        let (first, all) = shard.unwrap_or((0, Some(rows.into())));
        let (has_padding, padding) = (i32::from(padding.is_some()), padding.unwrap_or(0));
        let (ends, count) = ([address(table)?, address(inputs[1])?, address(out)?], index(out.numel())?);
        Launcher::on(context, |launcher| {
            let (all, fault) = (all.unwrap_or(-1), launcher.fault()?);
            launcher.launch(
                &self.1,
                out.numel(),
                &[
                    &ends[0],
                    &ends[1],
                    &ends[2],
                    &count,
                    &width,
                    &rows,
                    &first,
                    &all,
                    &has_padding,
                    &padding,
                    &fault,
                ],
            )
        })
    }
}
