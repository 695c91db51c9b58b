//! The arithmetic of reductions, on bytes that are aligned for their type.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};

use crate::device::ReduceOp;
use crate::{DType, Element, Result, Scalar};

/// Evaluates `$floats` or `$integers`, with `T` bound to the element type. Other types do nothing.
macro_rules! by_type {
    ($dtype:expr, $floats:expr, $integers:expr) => {
        by_type!(@match $dtype;
            $floats, F16 f16, BF16 bf16, F32 f32, F64 f64;
            $integers, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64
        )
    };
    (@match $dtype:expr $(; $body:expr $(, $variant:ident $type:ty)*)*) => {
        match $dtype {
            $($(DType::$variant => {
                type T = $type;
                $body
            })*)*
            _ => {}
        }
    };
}

/// Fails unless elements of this type can be reduced.
pub(super) fn check(dtype: DType) -> Result<()> {
    enforce!(
        dtype.is_float() || dtype.is_integer(),
        Unimplemented,
        "a reduction over ranks does not take {dtype}"
    );
    Ok(())
}

/// Combines terms into the results so far. A NaN wins a comparison, and integers wrap.
pub(super) fn combine(op: ReduceOp, dtype: DType, sums: &mut [u8], terms: &[u8]) {
    match op {
        ReduceOp::Sum | ReduceOp::Average => {
            by_type!(dtype, zip(sums, terms, |a: T, b| a + b), zip(sums, terms, T::wrapping_add))
        }
        ReduceOp::Product => {
            by_type!(dtype, zip(sums, terms, |a: T, b| a * b), zip(sums, terms, T::wrapping_mul))
        }
        ReduceOp::Max => by_type!(
            dtype,
            zip(sums, terms, |a: T, b| if a >= b || a.is_nan() { a } else { b }),
            zip(sums, terms, T::max)
        ),
        ReduceOp::Min => by_type!(
            dtype,
            zip(sums, terms, |a: T, b| if a <= b || a.is_nan() { a } else { b }),
            zip(sums, terms, T::min)
        ),
    }
}

/// Completes a reduction once all terms are in. Only an average has anything left to do.
pub(super) fn finish(op: ReduceOp, dtype: DType, sums: &mut [u8], ranks: usize) {
    // An empty slice need not be aligned.
    if op == ReduceOp::Average && !sums.is_empty() {
        by_type!(
            dtype,
            update::<T>(sums, |sum| Scalar::Float(sum.to_f64() / ranks as f64)),
            update::<T>(sums, |sum| Scalar::Int(sum.to_i64() / ranks as i64))
        );
    }
}

/// Replaces each element by a function of it.
fn update<T: Element>(elements: &mut [u8], function: impl Fn(Scalar) -> Scalar) {
    for element in cast_slice_mut::<u8, T>(elements) {
        *element = T::from_scalar(function(element.to_scalar()));
    }
}

/// Combines each term into its sum, with the widest vectors that are allowed.
fn zip<T: Pod>(sums: &mut [u8], terms: &[u8], combine: impl Fn(T, T) -> T) {
    // An empty slice need not be aligned.
    if terms.is_empty() {
        return;
    }
    let sums: &mut [T] = cast_slice_mut(sums);
    let terms: &[T] = cast_slice(terms);
    #[cfg(target_arch = "x86_64")]
    if may_use_avx2() {
        // SAFETY: the processor has AVX2.
        return unsafe { zip_with_avx2(sums, terms, combine) };
    }
    zip_elements(sums, terms, combine);
}

/// Whether the processor has AVX2, and `OARLOCK_MAX_ISA` allows it.
#[cfg(target_arch = "x86_64")]
fn may_use_avx2() -> bool {
    static ALLOWED: crate::sync::OnceBox<bool> = crate::sync::OnceBox::new();
    *ALLOWED.get_or_init(|| crate::cpu::CpuContext::detect().is_ok_and(|cpu| cpu.isa().lanes() >= 8))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn zip_with_avx2<T: Copy>(sums: &mut [T], terms: &[T], combine: impl Fn(T, T) -> T) {
    zip_elements(sums, terms, combine);
}

/// The loop of [`zip`]. It is inlined so that each caller vectorises it for its own instruction set.
#[inline(always)]
fn zip_elements<T: Copy>(sums: &mut [T], terms: &[T], combine: impl Fn(T, T) -> T) {
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum = combine(*sum, term);
    }
}
