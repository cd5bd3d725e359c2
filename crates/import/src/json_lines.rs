//! JSON Lines: one object on each line, kept as written but for the spaces between its tokens.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    fmt,
    io::Read,
};

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{
    ImportError, MAX_COLUMNS, Options,
    error::{excerpt, list},
    lines::{Line, Lines},
    notes::{Notes, Skipped},
    plan::Draft,
    time::{TimeEvidence, TimeReader},
};

/// Longer keys are imported, but not considered for the time, which bounds the memory that a survey needs.
const MAX_SURVEYED_KEY_BYTES: usize = 256;

/// How to read a file of JSON Lines.
#[derive(Debug, Clone)]
pub struct JsonLines {
    time: Option<TimeReader>,
}

impl JsonLines {
    /// Reads every line to settle which keys hold the time and how to read them.
    pub fn survey<R: Read>(mut lines: Lines<R>, options: &Options, notes: &mut Notes) -> Result<Self, ImportError> {
        let mut keys: Vec<TimeEvidence> = Vec::new();
        let mut positions = HashMap::new();
        let mut skipped = Skipped::default();
        let mut row_count = 0;
        while let Some(line) = next_line(&mut lines, &mut skipped)? {
            row_count += 1;
            for (key, value) in members(&line)? {
                if !positions.contains_key(&key) && keys.len() < MAX_COLUMNS && key.len() <= MAX_SURVEYED_KEY_BYTES {
                    positions.insert(key.clone(), keys.len());
                    keys.push(TimeEvidence::new(&key, &options.time));
                }
                if let Some(&position) = positions.get(&key) {
                    keys[position].observe(line.number, cell_text(value).trim());
                }
            }
        }
        notes.describe("format", "JSON Lines");
        notes.describe("keys", list(keys.iter().map(|key| key.name.as_str())));
        let time = TimeReader::settle(&keys, row_count, options, notes)?;
        skipped.report(notes);
        Ok(Self { time })
    }

    pub fn next<R: Read>(&self, lines: &mut Lines<R>) -> Result<Option<Draft>, ImportError> {
        let Some(line) = next_line(lines, &mut Skipped::default())? else { return Ok(None) };
        let members = members(&line)?;
        let mut moment = None;
        if let Some(time) = &self.time {
            let text_of = |name: &str| members.iter().find(|(key, _)| key == name).map(|(_, value)| cell_text(value));
            let texts: Vec<_> = time.columns().iter().map(|column| text_of(&column.name).unwrap_or_default()).collect();
            moment = Some(time.read(line.number, |part| texts[part].trim())?.moment);
        }
        Ok(Some(Draft { line: line.number, moment, json: compact(line.text.trim()) }))
    }
}

/// Whether a file's first line opens a JSON array, as opposed to a title or a column name in brackets.
pub fn starts_array(text: &str) -> bool {
    text.strip_prefix('[').map(str::trim_start).is_some_and(|rest| {
        rest.is_empty() || rest.starts_with(['{', '[', '"']) || serde_json::from_str::<IgnoredAny>(text).is_ok()
    })
}

fn next_line<R: Read>(lines: &mut Lines<R>, skipped: &mut Skipped) -> Result<Option<Line>, ImportError> {
    for line in lines {
        let line = line?;
        if line.is_comment() {
            skipped.add("comment", line.number);
        } else if !line.is_filler() {
            return Ok(Some(line));
        }
    }
    Ok(None)
}

/// Checks that a line is one object, and returns its members with their values unparsed.
fn members(line: &Line) -> Result<Vec<(String, &RawValue)>, ImportError> {
    let text = line.text.trim();
    let bad = |cause| ImportError::BadJson { line: line.number, cause };
    if !text.starts_with('{') {
        return Err(bad(format!("it reads \"{}\"", excerpt(text))));
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    let members = parser.deserialize_map(Members).and_then(|members| parser.end().map(|()| members));
    let members = members.map_err(|error| {
        // The parser saw this line alone, so its own line number would mislead.
        let cause = error.to_string().replace(" at line 1 column ", " at byte ");
        match text.get(error.column().saturating_sub(2)..).filter(|_| !error.is_eof()) {
            Some(rest) => bad(format!("{cause}, near {}", excerpt(rest))),
            None => bad(cause),
        }
    })?;
    if members.len() > MAX_COLUMNS {
        return Err(ImportError::TooManyColumns { line: line.number });
    }
    let mut seen = HashSet::new();
    if let Some((key, _)) = members.iter().find(|(key, _)| !seen.insert(key)) {
        return Err(ImportError::DuplicateKey { line: line.number, key: excerpt(key) });
    }
    Ok(members)
}

/// Collects members in a list, because a map would hide a repeated key.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// A value as a table would show it.
fn cell_text(value: &RawValue) -> Cow<'_, str> {
    match value.get() {
        "null" => Cow::Borrowed(""),
        raw if raw.starts_with('"') => serde_json::from_str(raw).map_or(Cow::Borrowed(raw), Cow::Owned),
        raw => Cow::Borrowed(raw),
    }
}

/// Drops the spaces between the tokens of valid JSON. Parsing and printing it would respell its numbers.
fn compact(json: &str) -> Vec<u8> {
    let (mut in_string, mut escaped) = (false, false);
    let keep = |&byte: &u8| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    };
    json.bytes().filter(keep).collect()
}
