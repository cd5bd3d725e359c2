//! Reading the values of options.

use std::time::Duration;

use jiff::Timestamp;
use vinelog_client::Retention;

/// A size, or none.
#[derive(Clone, Copy)]
pub(crate) struct Cap(pub(super) Option<u64>);

pub(crate) fn address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.to_owned()),
        _ => Err("give a host and a port, like 127.0.0.1:7470"),
    }
}

pub(crate) fn field(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("give KEY=VALUE, like unit=C")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub(crate) fn retention(text: &str) -> Result<Retention, &'static str> {
    let (text, hint) = (text.trim(), "give a duration like 90s, 12h or 30d, or a size like 200MB");
    if text.ends_with(['B', 'b']) {
        return text.parse().map(|size: bytesize::ByteSize| Retention::Bytes(size.as_u64())).map_err(|_| hint);
    }
    if text.contains('M') {
        return Err("M could be megabytes, minutes or months; write MB, min or months");
    }
    let duration = humantime::parse_duration(text).map_err(|_| hint)?;
    Ok(Retention::Seconds(duration.as_secs().saturating_add((duration.subsec_nanos() > 0).into())))
}

/// A bare number is in bytes.
pub(crate) fn size(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().map(|size: bytesize::ByteSize| size.as_u64()).map_err(|_| "give a size like 200MB or 10GB")
}

pub(crate) fn cap(text: &str) -> Result<Cap, &'static str> {
    let is_none = ["", "none"].contains(&&*text.trim().to_lowercase());
    if is_none {
        Ok(Cap(None))
    } else {
        size(text).map(|bytes| Cap(Some(bytes))).map_err(|_| "give a size like 200MB, or none")
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    if text.contains('M') {
        return Err("M could be minutes or months; write min or d");
    }
    humantime::parse_duration(text.trim()).map_err(|_| "give a duration like 90s, 12h or 7d")
}

pub(crate) fn ttl(text: &str) -> Result<Duration, &'static str> {
    let (ttl, allowed) =
        (duration(text)?, Duration::from_secs(1)..=Duration::from_millis(vinelog_client::limits::MAX_TTL_MS));
    allowed
        .contains(&ttl)
        .then_some(ttl)
        .ok_or("a TTL is from 1s to 365d, and servers allow 7d unless they are set otherwise")
}

pub(crate) fn time(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    if text.parse::<jiff::civil::DateTime>().is_ok() {
        return Err("this needs a time of day and a zone, like 2024-01-31T00:00:00Z or 2024-01-31T00:00:00+01:00");
    }
    let ago = duration(text).ok().filter(|_| text.ends_with(char::is_alphabetic));
    ago.and_then(|ago| Timestamp::now().checked_sub(ago).ok())
        .ok_or("give a time like 2024-01-31T14:30:00Z, or a duration like 90s for that long ago")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retention_is_a_duration_or_a_size_and_never_a_guess() {
        let cases = [
            ("90s", Some(Retention::Seconds(90))),
            ("5m", Some(Retention::Seconds(300))),
            ("1h 30min", Some(Retention::Seconds(5400))),
            ("1500ms", Some(Retention::Seconds(2))),
            ("200MB", Some(Retention::Bytes(200_000_000))),
            ("1.5 kb", Some(Retention::Bytes(1500))),
            ("2MiB", Some(Retention::Bytes(2 << 20))),
            ("5M", None),
            ("100", None),
            ("1,5GB", None),
            ("-3d", None),
        ];
        for (text, expected) in cases {
            assert_eq!(retention(text).ok(), expected, "{text}");
        }
    }

    #[test]
    fn a_time_needs_its_zone() {
        for text in ["2014-01-07T02:00:00Z", "2014-01-07 03:00+01:00", "2014-01-07t02:00:00.000z"] {
            assert_eq!(time(text).unwrap().as_second(), 1_389_060_000, "{text}");
        }
        for text in ["2014-01-07", "2014-01-07 02:00:00"] {
            assert!(time(text).unwrap_err().contains("zone"), "{text}");
        }
        assert!(time("0").is_err() && time("5M").is_err() && time("07/01/2014").is_err());
        assert_eq!(Timestamp::now().duration_since(time("150min").unwrap()).as_hours(), 2);
    }
}
