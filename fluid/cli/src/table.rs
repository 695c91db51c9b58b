//! Aligned columns of text.

use phi::Printable;

/// Lays out indented rows. `alignments` has `<` or `>` for each column.
pub(crate) fn table(alignments: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> = rows.into_iter().map(printable).collect();
    let widths: Vec<usize> = (0..alignments.len()).map(|column| column_width(&rows, column)).collect();
    let mut text = String::new();
    for row in &rows {
        let mut line = String::new();
        for (column, alignment) in alignments.chars().enumerate() {
            let cell = &row[column];
            let width = widths[column];
            line += &if alignment == '<' { format!("  {cell:<width$}") } else { format!("  {cell:>width$}") };
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

/// Escapes the control characters in a row, whose cells may hold names from a file.
fn printable(row: Vec<String>) -> Vec<String> {
    row.iter().map(|cell| Printable(cell).to_string()).collect()
}

fn column_width(rows: &[Vec<String>], column: usize) -> usize {
    rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
}

/// Makes a row from values that implement `Display`.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;
