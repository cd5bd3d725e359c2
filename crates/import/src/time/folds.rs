//! Settles local times in the hour that repeats when daylight saving ends, from the order of the rows.
//!
//! Rows that run through that hour in order turn back exactly once, where the clocks did. Without that turn, or with
//! more than one, nothing tells the two passes apart.

use std::cmp::Ordering;

use crate::{Cell, ImportError, MAX_REPEATED_HOURS, notes::Notes};

/// A row's time, as far as the row alone gives it.
pub enum Moment {
    At(i64),
    Repeated { first_ns: i64, second_ns: i64, cell: Cell },
}

/// The settled runs of rows in repeated hours, in file order.
#[derive(Debug, Clone, Default)]
pub struct Folds(Vec<Fold>);

#[derive(Debug, Clone)]
struct Fold {
    first_line: u64,
    /// The first row on the other side of the change.
    turn_line: u64,
    last_line: u64,
    newest_first: bool,
}

impl Folds {
    pub fn resolve(&self, moment: Moment) -> Result<i64, ImportError> {
        match moment {
            Moment::At(ns) => Ok(ns),
            Moment::Repeated { first_ns, second_ns, cell: Cell { line, .. } } => {
                let fold = self.0.get(self.0.partition_point(|fold| fold.last_line < line));
                let fold = fold.filter(|fold| fold.first_line <= line).ok_or(ImportError::Changed)?;
                Ok(if (line < fold.turn_line) != fold.newest_first { first_ns } else { second_ns })
            }
        }
    }
}

/// Follows the times of all rows, in file order.
#[derive(Default)]
pub struct FoldFinder {
    folds: Folds,
    previous_ns: Option<i64>,
    run: Option<Run>,
}

/// Consecutive rows in one repeated hour, with their times as if all were in its first pass.
struct Run {
    start: Cell,
    start_ns: i64,
    /// How far the clocks went back.
    shift_ns: u64,
    before_ns: Option<i64>,
    last_line: u64,
    last_ns: i64,
    back: Steps,
    level: Steps,
    forward: Steps,
}

#[derive(Clone, Copy, Default)]
struct Steps {
    count: u64,
    last_line: u64,
}

impl FoldFinder {
    pub fn push(&mut self, moment: Moment) -> Result<(), ImportError> {
        let (Moment::At(ns) | Moment::Repeated { first_ns: ns, .. }) = moment;
        match (moment, &mut self.run) {
            (Moment::At(_), _) => self.close(Some(ns))?,
            (Moment::Repeated { cell, .. }, Some(run)) if ns.abs_diff(run.start_ns) < run.shift_ns => {
                run.step(cell.line, ns);
            }
            (Moment::Repeated { second_ns, cell, .. }, _) => {
                self.close(Some(ns))?;
                self.run = Some(Run {
                    start_ns: ns,
                    shift_ns: second_ns.abs_diff(ns),
                    before_ns: self.previous_ns,
                    last_line: cell.line,
                    last_ns: ns,
                    start: cell,
                    back: Steps::default(),
                    level: Steps::default(),
                    forward: Steps::default(),
                });
            }
        }
        self.previous_ns = Some(ns);
        Ok(())
    }

    pub fn finish(mut self, notes: &mut Notes) -> Result<Folds, ImportError> {
        self.close(None)?;
        if let Some(Fold { turn_line, .. }) = self.folds.0.first() {
            let count = self.folds.0.len();
            notes.describe("repeated hours", format_args!("{count}, settled by row order (first at line {turn_line})"));
        }
        Ok(self.folds)
    }

    fn close(&mut self, after_ns: Option<i64>) -> Result<(), ImportError> {
        let Some(run) = self.run.take() else { return Ok(()) };
        if self.folds.0.len() == MAX_REPEATED_HOURS {
            return Err(ImportError::TooManyRepeatedHours { line: run.start.line });
        }
        self.folds.0.push(run.settle(after_ns).ok_or(ImportError::RepeatedTime(run.start))?);
        Ok(())
    }
}

impl Run {
    fn step(&mut self, line: u64, ns: i64) {
        let steps = match ns.cmp(&self.last_ns) {
            Ordering::Less => &mut self.back,
            Ordering::Equal => &mut self.level,
            Ordering::Greater => &mut self.forward,
        };
        *steps = Steps { count: steps.count + 1, last_line: line };
        (self.last_line, self.last_ns) = (line, ns);
    }

    fn settle(&self, after_ns: Option<i64>) -> Option<Fold> {
        let entered_falling = self.before_ns.map(|ns| ns > self.start_ns);
        let left_falling = after_ns.map(|ns| ns < self.last_ns);
        let newest_first = match (entered_falling, left_falling) {
            (Some(entered), Some(left)) if entered != left => return None,
            (Some(falling), _) | (_, Some(falling)) => falling,
            (None, None) if self.back.count == self.forward.count => return None,
            (None, None) => self.back.count > self.forward.count,
        };
        let (onward, turns) = if newest_first { (self.back, self.forward) } else { (self.forward, self.back) };
        // Hourly rows show the turn as one time twice. Among denser rows, that is only a duplicate.
        let hour_apart = |ns: Option<i64>| ns.is_some_and(|ns| ns.abs_diff(self.start_ns) >= self.shift_ns);
        let turn = match (turns.count, self.level.count, onward.count) {
            (1, ..) => turns,
            (0, 1, 0) if hour_apart(self.before_ns) && hour_apart(after_ns) => self.level,
            _ => return None,
        };
        Some(Fold { first_line: self.start.line, turn_line: turn.last_line, last_line: self.last_line, newest_first })
    }
}
