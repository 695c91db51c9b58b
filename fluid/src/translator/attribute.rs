//! The meaning of attributes: their conversions, and those that can be passed over.

use phi::{DType, Layout, Scalar};

use crate::format::{Attribute, dtype_from_code};

/// Bookkeeping, hints to other runtimes' kernels, and statistics from quantisation-aware training.
const HARMLESS: &[&str] = &[
    "op_role",
    "op_role_var",
    "op_namescope",
    "op_device",
    "scheduling_priority",
    "force_record_event",
    "event_to_record",
    "events_to_wait",
    "struct_name",
    "stop_gradient",
    "persistable",
    "is_test",
    "place",
    "place_type",
    "force_cpu",
    "use_cudnn",
    "use_mkldnn",
    "use_onednn",
    "use_quantizer",
    "use_addto",
    "mkldnn_data_type",
    "onednn_data_type",
    "exhaustive_search",
    "workspace_size_MB",
    "x_data_format",
    "y_data_format",
    "force_fp32_output",
    "scale_x",
    "scale_y",
    "scale_out",
    "fuse_brelu_threshold",
    "with_quant_attr",
    "out_threshold",
    "skip_quant",
];

/// How the names end of what quantisation tools note on the operators that they have seen.
const STATISTICS: &[&str] =
    &["0_threshold", "quantization_type", "bit_length", "activation_bits", "weight_bits"];

/// Whether an attribute that its operator's import did not read leaves the results as they are.
pub(super) fn is_harmless(name: &str, value: &Attribute) -> bool {
    let is_off = match value {
        Attribute::Bool(on) => !on,
        Attribute::Int(value) => *value == 0,
        Attribute::Float(value) => *value == 0.0,
        Attribute::Text(text) => text.is_empty(),
        Attribute::List(items) => items.is_empty(),
        Attribute::Variables(_) | Attribute::Other => false,
    };
    // `Scale_` is for oneDNN's integer kernels. `fuse` is how Paddle's own passes record a fusion.
    HARMLESS.contains(&name)
        || name.starts_with("Scale_")
        || STATISTICS.iter().any(|end| name.ends_with(end))
        || (name.starts_with("fuse") && is_off)
}

pub(super) trait FromAttribute: Sized {
    /// What is expected, for an error.
    const KIND: &str;

    fn from_attribute(value: &Attribute) -> Option<Self>;
}

macro_rules! conversions {
    ($($type:ty, $kind:literal, |$value:ident| $convert:expr;)*) => {$(
        impl FromAttribute for $type {
            const KIND: &str = $kind;

            fn from_attribute($value: &Attribute) -> Option<Self> {
                $convert
            }
        }
    )*};
}

conversions! {
    Scalar, "a number", |value| match *value {
        Attribute::Bool(flag) => Some(Scalar::Int(flag.into())),
        Attribute::Int(value) => Some(Scalar::Int(value)),
        Attribute::Float(value) => Some(Scalar::Float(value)),
        _ => None,
    };
    f64, "a number", |value| Scalar::from_attribute(value).map(Scalar::to_f64);
    f32, "a number", |value| f64::from_attribute(value).map(|value| value as f32);
    i64, "an integer", |value| if let Attribute::Int(value) = *value { Some(value) } else { None };
    usize, "a count", |value| i64::from_attribute(value)?.try_into().ok();
    u32, "a count", |value| i64::from_attribute(value)?.try_into().ok();
    // Paddle 1.6 stores some flags as integers.
    bool, "a flag", |value| Scalar::from_attribute(value).map(|flag| flag.to_f64() != 0.0);
    String, "a text", |value| if let Attribute::Text(text) = value { Some(text.clone()) } else { None };
    Layout, "a channels-first or channels-last layout", |value| match &*String::from_attribute(value)? {
        "NCHW" | "NC" | "NCL" | "NCW" | "NCDHW" | "AnyLayout" => Some(Layout::Nchw),
        "NHWC" | "NLC" | "NWC" | "NDHWC" => Some(Layout::Nhwc),
        _ => None,
    };
    Option<DType>, "a supported element type", |value| match value {
        Attribute::Int(-1) => Some(None),
        Attribute::Text(name) if name.starts_with("Undefined") => Some(None),
        Attribute::Int(code) => dtype_from_code(*code).map(Some),
        Attribute::Text(name) => DType::from_name(name).map(Some),
        _ => None,
    };
    DType, "a supported element type", |value| Option::from_attribute(value)?;
}

impl<T: FromAttribute> FromAttribute for Vec<T> {
    const KIND: &str = "a list of valid numbers";

    /// A lone item counts as a list of one.
    fn from_attribute(value: &Attribute) -> Option<Self> {
        let items = if let Attribute::List(items) = value { items } else { std::slice::from_ref(value) };
        items.iter().map(T::from_attribute).collect()
    }
}
