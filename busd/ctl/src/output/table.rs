//! Aligned tables. Every cell is made printable, and columns are measured as a terminal draws them.

use std::iter::repeat_n;

use clap::builder::styling::Style;
use unicode_width::UnicodeWidthStr;

use super::{HAS_COLOUR, STRONG, UNKNOWN, WIDEST, printable, wants_legend};

/// Made from text, from a number, or from an `Option` of either, whose `None` is a dash.
#[derive(Clone)]
pub struct Cell {
    text: String,
    width: usize,
    style: Option<Style>,
}

impl Cell {
    /// In `style` on a terminal.
    pub fn styled(self, style: Style) -> Self {
        Self { style: HAS_COLOUR.then_some(style), ..self }
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        let text = printable(text);
        Self { width: if text.is_ascii() { text.len() } else { text.width() }, text, style: None }
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| UNKNOWN.into(), Into::into)
    }
}

macro_rules! cell_from_display {
    ($($type:ty),*) => {$(
        impl From<$type> for Cell {
            fn from(value: $type) -> Self {
                value.to_string().as_str().into()
            }
        }
    )*};
}
cell_from_display!(String, &String, u32, u64, usize);

pub struct Table<const COLUMNS: usize> {
    headings: [&'static str; COLUMNS],
    rows: Vec<[Cell; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    /// A heading that begins with `>` is that of a column of figures, which are set flush right.
    pub fn new(headings: [&'static str; COLUMNS]) -> Self {
        Self { headings, rows: Vec::new() }
    }

    pub fn row(&mut self, cells: [Cell; COLUMNS]) {
        self.rows.push(cells);
    }

    /// The rows, under their headings unless --no-legend is given.
    pub fn text(&self) -> String {
        let headings = self.headings.map(|text| Cell::from(text.trim_start_matches('>')).styled(STRONG));
        let rows = wants_legend().then_some(&headings).into_iter().chain(&self.rows);
        let mut widths = [0; COLUMNS];
        for (cell, column) in rows.clone().flat_map(|row| row.iter().zip(0..)) {
            widths[column] = cell.width.clamp(widths[column], WIDEST);
        }
        let mut text = String::new();
        for row in rows {
            // Written only once something follows, so that no line ends in padding.
            let mut gap = 0;
            for ((cell, width), heading) in row.iter().zip(widths).zip(self.headings) {
                let padding = width.saturating_sub(cell.width);
                let (before, after) = if heading.starts_with('>') { (padding, 0) } else { (0, padding) };
                gap += before;
                if !cell.text.is_empty() {
                    text.extend(repeat_n(' ', std::mem::take(&mut gap)));
                    match cell.style {
                        Some(style) => text += &format!("{style}{}{style:#}", cell.text),
                        None => text += &cell.text,
                    }
                }
                gap += after + 1;
            }
            text.push('\n');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_width_of_a_character() {
        let mut table = Table::new(["NAME", ">PID", "NOTE"]);
        table.row(["日本語".into(), 1_u32.into(), "wide".into()]);
        table.row(["e\u{301}\t".into(), None::<u32>.into(), "".into()]);
        assert_eq!(table.text(), "NAME   PID NOTE\n日本語   1 wide\ne\u{301}\\t      -\n");
    }

    #[test]
    fn one_long_cell_does_not_widen_the_other_rows_without_bound() {
        let mut table = Table::new(["A", "B"]);
        table.row(["x".repeat(1000).into(), "b".into()]);
        assert_eq!(table.text().lines().next().unwrap().len(), WIDEST + 2);
    }
}
