//! The functions of `PD_Scalar` and `PD_IntArray`. Their contract is that of [the interface](super).

use plugin_abi::kernel::{List, Object};
use plugin_abi::{DataType, data_type};

use crate::Scalar;
use crate::custom::list;

/// Defines functions of an object that the host keeps as this type.
macro_rules! getters {
    ($type:ty: $(fn $name:ident($object:ident) -> $result:ty $body:block)*) => {$(
        pub(super) unsafe extern "C" fn $name(object: Object) -> $result {
            // SAFETY: the plugin passes an attribute of this kind, which lives as long as its kernel.
            let $object = unsafe { &*object.cast::<$type>() };
            $body
        }
    )*};
}

getters! { Scalar:
    fn to_bool(scalar) -> bool { scalar.to_f64() != 0.0 }
    fn to_i8(scalar) -> i8 { scalar.to_i64() as i8 }
    fn to_i16(scalar) -> i16 { scalar.to_i64() as i16 }
    fn to_i32(scalar) -> i32 { scalar.to_i64() as i32 }
    fn to_i64(scalar) -> i64 { scalar.to_i64() }
    fn to_u8(scalar) -> u8 { scalar.to_i64() as u8 }
    fn to_u16(scalar) -> u16 { scalar.to_i64() as u16 }
    fn to_u32(scalar) -> u32 { scalar.to_i64() as u32 }
    fn to_u64(scalar) -> u64 { scalar.to_i64() as u64 }
    fn to_f32(scalar) -> f32 { scalar.to_f64() as f32 }
    fn to_f64(scalar) -> f64 { scalar.to_f64() }
    fn dtype(scalar) -> DataType { if matches!(scalar, Scalar::Int(_)) { data_type::INT64 } else { data_type::FLOAT64 } }
}

getters! { Vec<i64>:
    fn array_elements(array) -> List { list::lent(array) }
    fn array_len(array) -> usize { array.len() }
}
