//! Chooses the column, or the date and time-of-day pair, that gives each row its time.

use super::{
    evidence::TimeEvidence,
    names::{is_clock_name, is_time_name, same_name, splits},
};
use crate::{
    ImportError, TimeColumns,
    error::{excerpt, list},
};

/// The positions of no column, of one, or of a date column and then a time-of-day column.
pub fn choose(columns: &[TimeEvidence], row_count: u64, time: &TimeColumns) -> Result<Vec<usize>, ImportError> {
    match time {
        TimeColumns::None => Ok(Vec::new()),
        TimeColumns::Named(given) => named(columns, given),
        TimeColumns::Detect => detect(columns, row_count),
    }
}

fn named(columns: &[TimeEvidence], given: &str) -> Result<Vec<usize>, ImportError> {
    if let Some(column) = find(columns, given)? {
        return Ok(vec![column]);
    }
    let mut missing = given;
    for (first, second) in splits(given) {
        match (find(columns, first)?, find(columns, second)?) {
            (Some(a), Some(b)) if columns[a].clocks > columns[b].clocks => return Ok(vec![b, a]),
            (Some(a), Some(b)) => return Ok(vec![a, b]),
            (Some(_), None) => missing = second,
            (None, Some(_)) => missing = first,
            (None, None) => {}
        }
    }
    Err(ImportError::NoSuchColumn { name: excerpt(missing.trim()), columns: names(columns, 0..columns.len()) })
}

fn find(columns: &[TimeEvidence], name: &str) -> Result<Option<usize>, ImportError> {
    let matches = positions(columns, |column| same_name(&column.name, name));
    let exact = matches.iter().copied().find(|&at| columns[at].name == name.trim());
    if exact.is_none() && matches.len() > 1 {
        return Err(ImportError::AmbiguousColumn { name: excerpt(name), columns: names(columns, matches) });
    }
    Ok(exact.or(matches.first().copied()))
}

/// Picks by majority, so that a column with bad cells is still chosen and those cells are then refused by line.
fn detect(columns: &[TimeEvidence], row_count: u64) -> Result<Vec<usize>, ImportError> {
    let most = |count: u64| count > 0 && count * 2 >= row_count;
    let dated = positions(columns, |column| most(column.dated()) || (column.dated() > 0 && is_time_name(&column.name)));
    let several = |candidates: Vec<usize>| Err(ImportError::SeveralTimeColumns { columns: names(columns, candidates) });
    match dated[..] {
        [] => {
            // Giving such rows the time of the import would lose their own times for good.
            let unreadable = |column: &TimeEvidence| {
                let numbers = column.serials + column.other_numbers;
                let mostly_text = numbers * 2 < column.filled;
                is_time_name(&column.name) && (mostly_text || (column.serials > 0 && column.other_numbers == 0))
            };
            Ok(columns.iter().position(unreadable).into_iter().collect())
        }
        [date] if columns[date].instants == 0 => {
            let mut clocks =
                positions(columns, |column| most(column.clocks) || (column.filled > 0 && is_clock_name(&column.name)));
            clocks.retain(|&clock| clock != date);
            clocks.insert(0, date);
            if clocks.len() <= 2 { Ok(clocks) } else { several(clocks) }
        }
        [_] => Ok(dated),
        _ => several(dated.into_iter().chain(positions(columns, |column| most(column.clocks))).collect()),
    }
}

fn positions(columns: &[TimeEvidence], wanted: impl Fn(&TimeEvidence) -> bool) -> Vec<usize> {
    (0..columns.len()).filter(|&at| wanted(&columns[at])).collect()
}

fn names(columns: &[TimeEvidence], positions: impl IntoIterator<Item = usize>) -> String {
    list(positions.into_iter().map(|at| columns[at].name.as_str()))
}
