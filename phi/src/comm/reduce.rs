//! The arithmetic of reductions, on bytes that are aligned for their type.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::ReduceOp;
use crate::{DType, Result};

pub(super) fn check(dtype: DType) -> Result<()> {
    enforce!(
        dtype.is_float() || dtype.is_integer(),
        Unimplemented,
        "a reduction over ranks does not take {dtype}"
    );
    Ok(())
}

#[cfg(target_arch = "x86_64")]
fn may_use_avx2() -> bool {
    static ALLOWED: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| crate::cpu::CpuContext::detect().is_ok_and(|cpu| cpu.isa().lanes() >= 8));
    *ALLOWED
}

fn zip<T: Pod>(sums: &mut [u8], terms: &[u8], combine: impl Fn(T, T) -> T) {
    // An empty slice need not be aligned.
    if terms.is_empty() {
        return;
    }
    let (sums, terms): (&mut [T], &[T]) = (cast_slice_mut(sums), cast_slice(terms));
    #[cfg(target_arch = "x86_64")]
    if may_use_avx2() {
        #[target_feature(enable = "avx2")]
        fn wide<T: Copy>(sums: &mut [T], terms: &[T], combine: impl Fn(T, T) -> T) {
            zip_elements(sums, terms, combine);
        }
        // SAFETY: the processor has AVX2.
        return unsafe { wide(sums, terms, combine) };
    }
    zip_elements(sums, terms, combine);
}

#[inline(always)]
fn zip_elements<T: Copy>(sums: &mut [T], terms: &[T], combine: impl Fn(T, T) -> T) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = combine(*sum, term));
}

/// Evaluates one of two expressions, with `T` bound to the element type.
macro_rules! by_type {
    ($dtype:expr, $floats:expr, $integers:expr) => {
        by_type!($dtype; $floats, F16 f16, BF16 bf16, F32 f32, F64 f64; $integers, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64)
    };
    ($dtype:expr $(; $body:expr $(, $variant:ident $type:ty)*)*) => {
        match $dtype {
            $($(DType::$variant => {
                type T = $type;
                $body
            })*)*
            _ => {}
        }
    };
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

pub(super) fn finish(op: ReduceOp, dtype: DType, sums: &mut [u8], ranks: usize) {
    use crate::{Element, Scalar};
    fn map<T: Element>(sums: &mut [u8], divide: impl Fn(Scalar) -> Scalar) {
        cast_slice_mut(sums)
            .iter_mut()
            .for_each(|sum: &mut T| *sum = T::from_scalar(divide(sum.to_scalar())));
    }
    if op == ReduceOp::Average && !sums.is_empty() {
        by_type!(
            dtype,
            map::<T>(sums, |sum| Scalar::Float(sum.to_f64() / ranks as f64)),
            map::<T>(sums, |sum| Scalar::Int(sum.to_i64() / ranks as i64))
        );
    }
}
