//! Finds an operator's import by its name.

use std::collections::HashMap;

use phi::sync::OnceBox;

use super::import::Import;
use super::ops::IMPORTS;
use crate::format::Format;

type Table = HashMap<String, &'static Import>;

/// The table of a format, which is made on first use.
fn table(format: Format) -> &'static Table {
    static LEGACY: OnceBox<Table> = OnceBox::new();
    static PIR: OnceBox<Table> = OnceBox::new();
    let cell = if format == Format::Legacy { &LEGACY } else { &PIR };
    cell.get_or_init(|| Import::all(format).collect())
}

impl Import {
    /// The import of the operator with this name in a file, if it is supported.
    pub fn find(format: Format, name: &str) -> Option<&'static Self> {
        let table = table(format);
        if let Some(import) = table.get(name) {
            return Some(import);
        }
        if format == Format::Legacy {
            return None;
        }
        // The reader has made the result of an in-place operator its operand, so the plain import serves.
        let plain_name = name.strip_suffix('_')?;
        table.get(plain_name).copied()
    }

    /// Every name that is supported in a format, with its import.
    pub fn all(format: Format) -> impl Iterator<Item = (String, &'static Self)> {
        let imports = IMPORTS.iter().copied().flatten();
        imports.flat_map(move |import| import.names(format).into_iter().map(move |name| (name, import)))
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
