//! The numbers by which Paddle's files name element types and places.

use phi::{DType, Place};

use super::program::Attribute;

/// The code of each element type in a legacy program or a weight file.
const DTYPE_CODES: [(i32, DType); 12] = [
    (0, DType::Bool),
    (1, DType::I16),
    (2, DType::I32),
    (3, DType::I64),
    (4, DType::F16),
    (5, DType::F32),
    (6, DType::F64),
    (20, DType::U8),
    (21, DType::I8),
    (22, DType::BF16),
    (23, DType::C64),
    (24, DType::C128),
];

/// The element type with this code, if oarlock has it.
pub(crate) fn dtype_from_code(wanted: i64) -> Option<DType> {
    DTYPE_CODES.into_iter().find(|&(code, _)| i64::from(code) == wanted).map(|(_, dtype)| dtype)
}

/// The code of an element type, if Paddle has it.
pub(super) fn code_of_dtype(wanted: DType) -> Option<i32> {
    DTYPE_CODES.into_iter().find(|&(_, dtype)| dtype == wanted).map(|(code, _)| code)
}

/// The place that three attributes describe: Paddle's `AllocationType`, a device's index, and a plugin's
/// name. Returns `None` for an undefined place, or a kind that is unknown here.
pub(super) fn place_from_code(
    kind: &Attribute,
    index: Option<&Attribute>,
    plugin: Option<&Attribute>,
) -> Option<Place> {
    let index = match index {
        Some(&Attribute::Int(index)) => u32::try_from(index).ok()?,
        _ => 0,
    };
    match (kind, plugin) {
        (Attribute::Int(1), _) => Some(Place::Cpu),
        (Attribute::Int(2), _) => Some(Place::Gpu(index)),
        (Attribute::Int(3), _) => Some(Place::GpuPinned),
        (Attribute::Int(4), _) => Some(Place::Xpu(index)),
        (Attribute::Int(7), _) => Some(Place::Ipu(index)),
        (Attribute::Int(9), Some(Attribute::Text(name))) => format!("{name}:{index}").parse().ok(),
        _ => None,
    }
}
