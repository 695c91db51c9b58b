//! Element types, and conversions between them.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

/// The type of a tensor's elements. It prints as Paddle and NumPy spell it, such as `float32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// A truth value in one byte. See [`Bool`].
    Bool,
    /// An unsigned integer of 8 bits.
    U8,
    /// A signed integer of 8 bits.
    I8,
    /// A signed integer of 16 bits.
    I16,
    /// A signed integer of 32 bits.
    I32,
    /// A signed integer of 64 bits.
    I64,
    /// An IEEE 754 half-precision number.
    F16,
    /// A `bfloat16` number, which is the upper half of an `f32`.
    BF16,
    /// An IEEE 754 single-precision number.
    F32,
    /// An IEEE 754 double-precision number.
    F64,
    /// A complex number of two `f32`.
    C64,
    /// A complex number of two `f64`.
    C128,
}

/// Evaluates an expression with a type alias bound to the Rust type of a [`DType`].
macro_rules! with_element {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::dtype::with_element!($dtype, $alias => $body;
            Bool $crate::Bool, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64, F16 half::f16, BF16 half::bf16,
            F32 f32, F64 f64, C64 num_complex::Complex32, C128 num_complex::Complex64)
    };
    ($dtype:expr, $alias:ident => $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $alias = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_element;

impl DType {
    /// Every element type.
    pub const ALL: &[Self] = &[
        Self::Bool,
        Self::U8,
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::F16,
        Self::BF16,
        Self::F32,
        Self::F64,
        Self::C64,
        Self::C128,
    ];

    /// The bytes of one element.
    pub fn size(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }

    /// The name that Paddle and NumPy use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "uint8",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::C64 => "complex64",
            Self::C128 => "complex128",
        }
    }

    /// The inverse of [`Self::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// NumPy's letter for its kind. NumPy has no `bfloat16`, so Paddle passes its bits as `uint16`.
    #[doc(hidden)]
    pub fn numpy_kind(self) -> char {
        match self {
            Self::Bool => 'b',
            Self::U8 | Self::BF16 => 'u',
            _ if self.is_integer() => 'i',
            _ if self.is_float() => 'f',
            _ => 'c',
        }
    }

    /// The type of a NumPy array that is given for an input of type `wanted`.
    ///
    /// A `uint16` array counts as `bfloat16` only where that is wanted.
    #[doc(hidden)]
    pub fn from_numpy(kind: char, size: usize, wanted: Option<Self>) -> Option<Self> {
        let mut candidates = Self::ALL.iter().copied().filter(|&dtype| dtype != Self::BF16).chain(wanted);
        candidates.find(|dtype| dtype.numpy_kind() == kind && dtype.size() == size)
    }

    /// Whether it is a real floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether it is an integer type. `bool` is not.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether it is a complex type.
    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A boolean element. Files and foreign buffers may hold any byte, which Rust's `bool` may not.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl From<bool> for Bool {
    #[inline]
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    #[inline]
    fn from(value: Bool) -> Self {
        value.0 != 0
    }
}

/// One element of any type, held exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// An integer, or a boolean as 0 or 1.
    Int(i64),
    /// A real floating-point number.
    Float(f64),
    /// The real and the imaginary part of a complex number.
    Complex(f64, f64),
}

impl Scalar {
    /// The real part.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) | Self::Complex(value, _) => value,
        }
    }

    /// The real part, rounded towards zero.
    #[inline]
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Int(value) => value,
            _ => self.to_f64() as i64,
        }
    }

    /// The shortest text that tells it from its neighbours in `dtype`.
    pub fn show(self, dtype: DType) -> String {
        let is_wide = matches!(dtype, DType::F64 | DType::C128);
        let real = |value: f64| if is_wide { format!("{value:?}") } else { format!("{:?}", value as f32) };
        match self {
            Self::Int(value) => value.to_string(),
            Self::Float(value) => real(value),
            Self::Complex(re, im) => format!("({}, {})", real(re), real(im)),
        }
    }

    /// The imaginary part, which is zero for a real number.
    #[inline]
    fn imaginary(self) -> f64 {
        if let Self::Complex(_, imaginary) = self { imaginary } else { 0.0 }
    }
}

/// Keeps other crates from implementing [`Element`].
mod sealed {
    pub trait Sealed {}
}

/// A Rust type that tensors can hold: [`Bool`], `u8`, the signed integers, `f32`, `f64`, the `half`
/// crate's two types and the `num-complex` crate's two.
pub trait Element: Pod + Send + Sync + sealed::Sealed {
    /// The matching element type.
    const DTYPE: DType;
    /// Converts without loss.
    #[doc(hidden)]
    fn to_scalar(self) -> Scalar;
    /// Converts as a C cast does: integers wrap and fractions are dropped.
    #[doc(hidden)]
    fn from_scalar(scalar: Scalar) -> Self;
}

/// Implements [`Element`]. Each row has a Rust type, its `DType`, and its conversions to and from a [`Scalar`].
macro_rules! elements {
    ($($type:ty: $dtype:ident, |$x:ident| $to:expr, |$s:ident| $from:expr;)*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline]
            fn to_scalar(self) -> Scalar {
                let $x = self;
                $to
            }
            #[inline]
            fn from_scalar($s: Scalar) -> Self {
                $from
            }
        }
    )*};
}

elements! {
    Bool: Bool, |x| Scalar::Int(bool::from(x).into()), |s| (s.to_f64() != 0.0 || s.imaginary() != 0.0).into();
    u8: U8, |x| Scalar::Int(x.into()), |s| s.to_i64() as u8;
    i8: I8, |x| Scalar::Int(x.into()), |s| s.to_i64() as i8;
    i16: I16, |x| Scalar::Int(x.into()), |s| s.to_i64() as i16;
    i32: I32, |x| Scalar::Int(x.into()), |s| s.to_i64() as i32;
    i64: I64, |x| Scalar::Int(x), |s| s.to_i64();
    f16: F16, |x| Scalar::Float(x.into()), |s| f16::from_f64(s.to_f64());
    bf16: BF16, |x| Scalar::Float(x.into()), |s| bf16::from_f64(s.to_f64());
    f32: F32, |x| Scalar::Float(x.into()), |s| s.to_f64() as f32;
    f64: F64, |x| Scalar::Float(x), |s| s.to_f64();
    Complex32: C64, |x| Scalar::Complex(x.re.into(), x.im.into()), |s| Self::new(s.to_f64() as f32, s.imaginary() as f32);
    Complex64: C128, |x| Scalar::Complex(x.re, x.im), |s| Self::new(s.to_f64(), s.imaginary());
}
