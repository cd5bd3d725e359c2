//! Finding numbers in a record. No I/O.
//!
//! A field is a key of a JSON object, or a path of keys with dots between them. It holds a number, or a string that spells
//! one. A record that is only a number has that as its field `value`.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

const BARE: &str = "value";
/// Sums of larger numbers could overflow.
const LARGEST: f64 = 1e280;
const MAX_FIELDS: usize = 256;
const MAX_PATH_BYTES: usize = 255;

/// Looks for a path in one object.
struct Finder<'a>(&'a str);

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// The number in a record's field.
pub(crate) fn number(data: &[u8], field: &str) -> Option<f64> {
    let text = str::from_utf8(data).ok()?.trim_start_matches('\u{feff}').trim_end_matches('\0').trim();
    if text.starts_with('{') { within(text, field) } else { spelt(text).filter(|_| field == BARE) }
}

/// Adds to `fields` those of a record that hold numbers.
pub(crate) fn add_numeric(data: &[u8], fields: &mut Vec<String>) {
    let mut paths = vec![BARE.to_owned()];
    if let Some(Ok(object)) = serde_json::Deserializer::from_slice(data).into_iter().next() {
        paths.clear();
        add_paths(&object, "", &mut paths);
    }
    for path in paths {
        if fields.len() < MAX_FIELDS && !fields.contains(&path) && number(data, &path).is_some() {
            fields.push(path);
        }
    }
}

fn add_paths(object: &Map<String, Value>, prefix: &str, paths: &mut Vec<String>) {
    for (key, value) in object.iter().filter(|(key, _)| prefix.len() + key.len() <= MAX_PATH_BYTES) {
        match value {
            Value::Object(inner) => add_paths(inner, &format!("{prefix}{key}."), paths),
            Value::String(text) if spelt(text).is_none() => {}
            Value::Number(_) | Value::String(_) if paths.len() < MAX_FIELDS => paths.push(format!("{prefix}{key}")),
            _ => {}
        }
    }
}

fn within(object: &str, path: &str) -> Option<f64> {
    let mut json = serde_json::Deserializer::from_str(object);
    json.deserialize_map(Finder(path)).ok()?.filter(|_| json.end().is_ok())
}

fn spelt(text: &str) -> Option<f64> {
    let text = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text);
    text.trim().parse().ok().filter(|number: &f64| number.abs() <= LARGEST)
}

impl<'de> Visitor<'de> for Finder<'_> {
    type Value = Option<f64>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Option<f64>, A::Error> {
        let mut found = None;
        while let Some(Key(key)) = object.next_key()? {
            match self.0.strip_prefix(&*key) {
                Some("") => found = spelt(object.next_value::<&RawValue>()?.get()),
                Some(rest) if rest.starts_with('.') => {
                    found = within(object.next_value::<&RawValue>()?.get(), &rest[1..]).or(found);
                }
                _ => drop(object.next_value::<IgnoredAny>()?),
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_found_as_devices_write_them() {
        let cases: [(&[u8], &str, Option<f64>); 16] = [
            (b"21.5", "value", Some(21.5)),
            (b" +2e3\r\n", "value", Some(2000.0)),
            (b"7\0", "value", Some(7.0)),
            (b"21.5", "temp", None),
            (b"21,5", "value", None),
            (b"NaN", "value", None),
            (b"", "value", None),
            (br#"{"v":74.93588199999998}"#, "v", Some(74.935_881_999_999_98)),
            (br#"{"a":[1],"v":"-3"}"#, "v", Some(-3.0)),
            (br#"{"a":{"b":{"c":1}}}"#, "a.b.c", Some(1.0)),
            (br#"{"pm2":9,"pm2.5":4}"#, "pm2.5", Some(4.0)),
            (br#"{"\u00b5S":4}"#, "µS", Some(4.0)),
            (br#"{"v":true}"#, "v", None),
            (br#"{"v":1e999}"#, "v", None),
            (br#"{"v":1,"w":"#, "v", None),
            (br#"{"v":1}{"v":2}"#, "v", None),
        ];
        for (data, field, expected) in cases {
            assert_eq!(number(data, field), expected, "{}", data.escape_ascii());
        }
    }

    #[test]
    fn numeric_fields_are_listed_once_each() {
        let mut fields = Vec::new();
        for data in [r#"{"t":"2024-01-31","v":1,"a":{"b":"2"},"on":true}"#, "text", "3", r#"{"v":2}"#] {
            add_numeric(data.as_bytes(), &mut fields);
        }
        assert_eq!(fields, ["v", "a.b", "value"]);
    }
}
