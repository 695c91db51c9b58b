//! How operators compare and hash.
//!
//! Most operators derive `Eq` and `Hash`. Those with floating-point attributes cannot, and use
//! `compare_attributes!`, which compares floats by their bits: 0.0 differs from -0.0, and NaN equals itself.

use std::any::{Any, TypeId};
use std::hash::{Hash, Hasher};

/// `Eq` and `Hash` in a form that a trait object can have. Every type that has those two has this.
pub trait Identity {
    /// Whether `other` has the same type and is equal.
    fn equals(&self, other: &dyn Any) -> bool;

    /// Hashes the type and the value.
    fn hash_into(&self, state: &mut dyn Hasher);
}

impl<T: Any + Eq + Hash> Identity for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn hash_into(&self, mut state: &mut dyn Hasher) {
        TypeId::of::<T>().hash(&mut state);
        self.hash(&mut state);
    }
}

/// An attribute that is made of floating-point numbers.
pub(super) trait Floats {
    /// The same structure with an integer in the place of each number.
    type Bits: Eq + Hash;

    fn bits(&self) -> Self::Bits;
}

impl Floats for f32 {
    type Bits = u32;

    fn bits(&self) -> u32 {
        self.to_bits()
    }
}

impl Floats for f64 {
    type Bits = u64;

    fn bits(&self) -> u64 {
        self.to_bits()
    }
}

impl<T: Floats> Floats for Option<T> {
    type Bits = Option<T::Bits>;

    fn bits(&self) -> Self::Bits {
        self.as_ref().map(T::bits)
    }
}

impl<T: Floats, const N: usize> Floats for [T; N] {
    type Bits = [T::Bits; N];

    fn bits(&self) -> Self::Bits {
        self.each_ref().map(T::bits)
    }
}

impl<T: Floats> Floats for Vec<T> {
    type Bits = Vec<T::Bits>;

    fn bits(&self) -> Self::Bits {
        self.iter().map(T::bits).collect()
    }
}

/// The bits of an attribute's numbers.
pub(super) fn bits<T: Floats>(attribute: &T) -> T::Bits {
    attribute.bits()
}

/// Implements `PartialEq`, `Eq` and `Hash` for a type that holds floats.
///
/// It takes the type and one pattern for each variant, in which floating-point fields are marked `as bits`:
/// `compare_attributes!(Fourier: Self { axis, is_forward, normalisation as bits })`. The patterns cannot hold
/// `..` or `_`, so a field or a variant that is left out does not compile.
macro_rules! compare_attributes {
    ($type:ident: $(
        $($path:ident)::+ $({ $($field:ident $(as $key:ident)?),* $(,)? })? $(($inner:ident))?
    ),+ $(,)?) => {
        impl PartialEq for $type {
            #[allow(irrefutable_let_patterns, clippy::unit_cmp)]
            fn eq(&self, other: &Self) -> bool {
                match self {
                    $($($path)::+ $({ $($field),* })? $(($inner))? => {
                        let own = ($($($($key)?($field),)*)? $($inner,)?);
                        let $($path)::+ $({ $($field),* })? $(($inner))? = other else { return false };
                        own == ($($($($key)?($field),)*)? $($inner,)?)
                    })+
                }
            }
        }

        impl Eq for $type {}

        impl std::hash::Hash for $type {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                match self {
                    $($($path)::+ $({ $($field),* })? $(($inner))? => {
                        state.write(stringify!($($path)::+).as_bytes());
                        $($(std::hash::Hash::hash(&$($key)?($field), state);)*)?
                        $(std::hash::Hash::hash($inner, state);)?
                    })+
                }
            }
        }
    };
}
pub(super) use compare_attributes;
