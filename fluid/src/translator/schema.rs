//! How an operator's operands, results and attributes are laid out in a file.

/// A fixed list of names of operators, slots or attributes.
pub(super) type Names = &'static [&'static str];

/// What is needed to see an operator the same way in both formats.
///
/// PIR finds operands and results by position, and the legacy format finds them in named slots. A slot is
/// written `A|B` if it goes by several names.
#[derive(Clone, Copy)]
pub(super) struct Schema {
    /// The legacy slot of each PIR operand. Of several names, the first whose slot is filled counts.
    pub input_slots: Names,
    /// The legacy slot of each result that inference uses.
    pub output_slots: Names,
    /// Attributes of this operator that cannot change its results.
    pub harmless: Names,
}
