//! The table that says which function translates which operator.

use std::collections::HashMap;
use std::sync::LazyLock;

use phi::Result;

use super::{SourceOp, ops};
use crate::format::Format;

type Names = &'static [&'static str];

pub(super) struct Import {
    pub translate: fn(&mut SourceOp) -> Result<()>,
    pir_names: Names,
    legacy_names: Names,
    /// The legacy slot of each PIR operand. In `A|B`, the first that is filled wins.
    pub input_slots: Names,
    /// The legacy slot of each result that inference uses.
    pub output_slots: Names,
    /// Attributes of this operator that cannot change its results.
    pub harmless: Names,
}

impl Import {
    pub const fn new(translate: fn(&mut SourceOp) -> Result<()>) -> Self {
        Self {
            translate,
            pir_names: &[],
            legacy_names: &[],
            input_slots: &[],
            output_slots: &["Out"],
            harmless: &[],
        }
    }

    /// Its names in PIR. The dialect is `pd_op` unless one is given.
    pub const fn pir(self, pir_names: Names) -> Self {
        Self { pir_names, ..self }
    }

    pub const fn legacy(self, legacy_names: Names, input_slots: Names) -> Self {
        Self { legacy_names, input_slots, ..self }
    }

    /// The same names in both formats.
    pub const fn both(self, names: Names, input_slots: Names) -> Self {
        self.pir(names).legacy(names, input_slots)
    }

    pub const fn outputs(self, output_slots: Names) -> Self {
        Self { output_slots, ..self }
    }

    pub const fn ignoring(self, harmless: Names) -> Self {
        Self { harmless, ..self }
    }

    pub fn find(format: Format, name: &str) -> Option<&'static Self> {
        static TABLES: LazyLock<[HashMap<String, &Import>; 2]> =
            LazyLock::new(|| [Format::Legacy, Format::Pir].map(|format| Import::all(format).collect()));
        // The reader has made the result of an in-place operator its operand, so the plain import serves.
        let plain = name.strip_suffix('_').filter(|_| format == Format::Pir);
        [name].into_iter().chain(plain).find_map(|name| TABLES[format as usize].get(name).copied())
    }

    pub fn all(format: Format) -> impl Iterator<Item = (String, &'static Self)> {
        ops::IMPORTS.into_iter().flatten().flat_map(move |import| {
            let names = if format == Format::Pir { import.pir_names } else { import.legacy_names };
            names.iter().map(move |name| {
                let dialect = if format == Format::Pir && !name.contains('.') { "pd_op." } else { "" };
                (format!("{dialect}{name}"), import)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_is_imported_twice() {
        for format in [Format::Legacy, Format::Pir] {
            for (name, import) in Import::all(format) {
                assert!(std::ptr::eq(Import::find(format, &name).unwrap(), import), "{name}");
            }
        }
    }
}
