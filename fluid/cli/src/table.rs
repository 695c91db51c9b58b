//! Aligned columns of text.

use phi::Printable;

/// Lays out indented rows. `alignments` has `<` or `>` for each column.
pub(crate) fn table(alignments: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let printable = |row: Vec<String>| row.iter().map(|cell| Printable(cell).to_string()).collect();
    let rows: Vec<Vec<String>> = rows.into_iter().map(printable).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let columns: Vec<_> =
        alignments.chars().enumerate().map(|(column, side)| (side, width(column))).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&columns).map(|(cell, &(side, width))| match side {
            '<' => format!("  {cell:<width$}"),
            _ => format!("  {cell:>width$}"),
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A row from anything that displays.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;
