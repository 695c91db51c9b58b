//! Writes `docs/operators.md` from the table of imports and the registry of kernels.

use std::collections::{BTreeMap, BTreeSet};

use phi::{Backend, DType};

use super::Import;
use crate::format::Format;

const INTRODUCTION: &str = "# Operators

<!-- Generated: `cargo xtask operators`. -->

`oarlock inspect MODEL --place PLACE` lists every operator of a model that is missing, and the kernel of each
that is not.

## In files

Each of these runs on every place, on the CPU if the device has no kernel for it. An in-place form, whose name
ends in `_`, is accepted wherever the plain one is.
";

const KERNELS: &str = "
## Kernels by backend

Those operators are translated to fewer core ones, which all have a reference kernel on the CPU. These have more.
Kernels are for `float32` unless types are given. The XPU has only those of the last column, and a plugin brings
[its own](plugins.md).

| Core operator | CPU, tuned | CUDA | Every device |
|---|---|---|---|
";

fn names(format: Format) -> BTreeSet<String> {
    Import::all(format).map(|(name, _)| name.trim_start_matches("pd_op.").to_owned()).collect()
}

fn section<'a>(title: &str, names: impl Iterator<Item = &'a String>) -> String {
    let mut by_letter = BTreeMap::<_, Vec<_>>::new();
    names.for_each(|name| by_letter.entry(name.chars().next()).or_default().push(format!("`{name}`")));
    let lines: Vec<_> = by_letter.values().map(|names| names.join(" ")).collect();
    format!("\n### {title}\n\n{}\n", lines.join("\n"))
}

fn kernel_rows() -> String {
    let mut rows = BTreeMap::<_, [BTreeSet<String>; 3]>::new();
    for phi::registry::CatalogueEntry { backend, op, name: kernel, dtypes } in phi::registry::catalogue() {
        let column = match backend {
            Backend::Cpu => 0,
            Backend::Gpu | Backend::GpuDnn => 1,
            Backend::Any => 2,
            _ => continue,
        };
        let types = match dtypes {
            [DType::F32] => String::new(),
            all if all == DType::ALL => " (any type)".into(),
            some => format!(" ({})", Vec::from_iter(some.iter().map(DType::to_string)).join(", ")),
        };
        rows.entry(op).or_default()[column].insert(format!("{kernel}{types}"));
    }
    let row = |(op, cells): (_, [BTreeSet<_>; 3])| {
        format!("| {op} | {} |\n", cells.map(|cell| Vec::from_iter(cell).join(", ")).join(" | "))
    };
    rows.into_iter().map(row).collect()
}

#[test]
fn the_page_of_operators_is_current() {
    let (pir, legacy) = (names(Format::Pir), names(Format::Legacy));
    let page = [
        INTRODUCTION,
        &section("In both formats", pir.intersection(&legacy)),
        &section("In PIR (`.json`)", pir.difference(&legacy)),
        &section("In the legacy format (`.pdmodel`)", legacy.difference(&pir)),
        KERNELS,
        &kernel_rows(),
    ]
    .concat();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operators.md");
    if std::env::var_os("OARLOCK_UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run `cargo xtask operators`");
}
