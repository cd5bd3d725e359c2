//! Settles whether each column writes `1.5` or `1,5`, which decides what `1.234` and `1,234` mean.

use super::record::Separator;
use crate::{Cell, Decimal, ImportError, notes::Notes, number::Number};

/// What the cells of one column say about its numbers, with the first example of each telling kind.
#[derive(Debug, Default)]
pub struct NumberEvidence {
    numbers: u64,
    texts: u64,
    text: Option<Cell>,
    needs_point: Option<Cell>,
    needs_comma: Option<Cell>,
    /// Like `1.234`.
    open_point: Option<Cell>,
    /// Like `1,234`.
    open_comma: Option<Cell>,
}

impl NumberEvidence {
    pub fn observe(&mut self, line: u64, column: &str, text: &str) {
        if text.is_empty() {
            return;
        }
        let with_point = Number::parse(text, Decimal::Point);
        let with_comma = Number::parse(text, Decimal::Comma);
        let is_number = with_point.is_some() || with_comma.is_some();
        self.numbers += u64::from(is_number);
        self.texts += u64::from(!is_number);
        let example = match (with_point, with_comma) {
            (None, None) => &mut self.text,
            (Some(_), None) => &mut self.needs_point,
            (None, Some(_)) => &mut self.needs_comma,
            (point, comma) if point == comma => return,
            _ if text.contains([',', '，']) => &mut self.open_comma,
            _ => &mut self.open_point,
        };
        example.get_or_insert_with(|| Cell::new(line, column, text));
    }

    /// The mark that the option or the column's own cells require.
    fn required(&self, given: Option<Decimal>) -> Result<Option<Decimal>, ImportError> {
        match (given, self.needs_point.clone(), self.needs_comma.clone()) {
            (_, Some(point), Some(comma)) => {
                Err(ImportError::MixedDecimals { point: point.into(), comma: comma.into() })
            }
            (Some(given @ Decimal::Comma), Some(cell), _) | (Some(given @ Decimal::Point), _, Some(cell)) => {
                Err(ImportError::WrongDecimal { cell, given })
            }
            (_, Some(_), _) => Ok(Some(Decimal::Point)),
            (_, _, Some(_)) => Ok(Some(Decimal::Comma)),
            _ => Ok(given),
        }
    }
}

/// The decimal mark of each column: from the option, else from its own cells, else from the other columns.
pub fn settle(
    columns: &[NumberEvidence],
    separator: Separator,
    given: Option<Decimal>,
    notes: &mut Notes,
) -> Result<Vec<Decimal>, ImportError> {
    let required = columns.iter().map(|column| column.required(given)).collect::<Result<Vec<_>, _>>()?;
    let any = |mark| required.contains(&Some(mark));
    let (any_point, any_comma) = (any(Decimal::Point), any(Decimal::Comma));

    let mut marks = Vec::new();
    for (column, required) in columns.iter().zip(&required) {
        let open = column.open_comma.as_ref().or(column.open_point.as_ref());
        let mark = match (*required, open) {
            (Some(mark), _) => mark,
            (None, None) => Decimal::Point,
            (None, Some(_)) if any_point && !any_comma => Decimal::Point,
            // Between commas, one quoted "1,5" is too little to turn a bare 1.234 elsewhere into thousands.
            (None, Some(_))
                if any_comma && !any_point && (separator != Separator::Comma || column.open_point.is_none()) =>
            {
                Decimal::Comma
            }
            // A point is a decimal point unless something speaks against it, as semicolons do.
            (None, Some(_)) if !any_comma && column.open_comma.is_none() && separator != Separator::Semicolon => {
                Decimal::Point
            }
            (None, Some(cell)) => return Err(ImportError::AmbiguousNumber(cell.clone())),
        };
        let thousands = if mark == Decimal::Point { &column.open_comma } else { &column.open_point };
        if let (None, Some(cell)) = (required, thousands) {
            notes.warn(format!("{cell} is read as thousands, because other columns have a decimal {mark}"));
        }
        if let Some(cell) = column.text.as_ref().filter(|_| column.numbers >= column.texts) {
            notes.warn(format!("{} cell(s) in a column of numbers are kept as text, first {cell}", column.texts));
        }
        marks.push(mark);
    }
    if any_comma {
        notes.describe("decimal mark", if any_point { "point or comma, by column" } else { "comma" });
    } else if columns.iter().any(|column| column.numbers > 0) {
        notes.describe("decimal mark", "point");
    }
    Ok(marks)
}
