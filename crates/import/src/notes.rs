//! What a check has to tell the user about a file that it accepts.

const MAX_WARNINGS: usize = 10;

/// The description of a file, and a bounded list of warnings about it.
#[derive(Debug, Clone, Default)]
pub struct Notes {
    pub description: Vec<String>,
    warnings: Vec<String>,
    warnings_left_out: u64,
}

impl Notes {
    pub fn describe(&mut self, topic: &str, fact: impl std::fmt::Display) {
        self.description.push(format!("{topic}: {fact}"));
    }

    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(warning);
        } else {
            self.warnings_left_out += 1;
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let more = (self.warnings_left_out > 0).then(|| format!("and {} more warning(s)", self.warnings_left_out));
        self.warnings.iter().cloned().chain(more).collect()
    }
}

/// Lines that held something other than data, tallied by what they held.
#[derive(Debug, Clone, Default)]
pub struct Skipped(Vec<Tally>);

#[derive(Debug, Clone)]
struct Tally {
    what: &'static str,
    first_line: u64,
    last_line: u64,
    count: u64,
}

impl Skipped {
    pub fn add(&mut self, what: &'static str, line: u64) {
        match self.0.iter_mut().find(|tally| tally.what == what) {
            Some(tally) => (tally.last_line, tally.count) = (line, tally.count + 1),
            None => self.0.push(Tally { what, first_line: line, last_line: line, count: 1 }),
        }
    }

    pub fn report(&self, notes: &mut Notes) {
        for &Tally { what, first_line, last_line, count } in &self.0 {
            let lines = match count {
                1 => format!("line {first_line}"),
                _ if last_line - first_line + 1 == count => format!("lines {first_line} to {last_line}"),
                _ => format!("{count} lines between line {first_line} and line {last_line}"),
            };
            notes.describe("skipped", format_args!("{lines} ({what})"));
            notes.warn(format!("skipped {lines} ({what})"));
        }
    }
}
