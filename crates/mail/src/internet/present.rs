//! A letter as a mail program gets it (RFC 5322). No I/O.

use base64::prelude::{BASE64_STANDARD, Engine};
use quoted_printable::{InputMode, Options};
use vinelog_registry::mail::{Envelope, Form, MessageId};

/// These make a line of 76 characters.
const BASE64_LINE_BYTES: usize = 57;
/// RFC 2047 allows 75 characters for an encoded word.
const WORD_BYTES: usize = 45;
const MAX_SUBJECT_CHARS: usize = 60;
/// Without its end.
const MAX_LINE_BYTES: usize = 998;

/// The trace headers, and then the body if it is a message, or else a message that has it. Each line ends in CRLF.
pub fn present(id: MessageId, envelope: &Envelope, body: &[u8]) -> Vec<u8> {
    let mut all = Vec::with_capacity(envelope.presented_bytes as usize);
    write(id, envelope, body, |part| all.extend_from_slice(part));
    all
}

/// The length of that.
pub fn presented_bytes(id: MessageId, envelope: &Envelope, body: &[u8]) -> usize {
    let mut bytes = 0;
    write(id, envelope, body, |part| bytes += part.len());
    bytes
}

fn write(id: MessageId, envelope: &Envelope, body: &[u8], mut out: impl FnMut(&[u8])) {
    let date = super::timestamp(envelope.time_us).strftime("%a, %d %b %Y %H:%M:%S +0000");
    let sender = if envelope.form.is_notice() { String::new() } else { address(&envelope.from) };
    let with = if envelope.form == Form::Internet { " with ESMTPA" } else { "" };
    let server = envelope.server.rsplit_once('@').map_or(&*envelope.server, |(name, _)| name);
    out(format!("Return-Path: <{sender}>\r\nReceived: by {}{with} id {id};\r\n\t{date}\r\n", host(server)).as_bytes());
    if is_message(envelope.form, body) {
        for line in body.split_inclusive(|byte| *byte == b'\n') {
            out(without_end(line));
            out(b"\r\n");
        }
        return;
    }
    let text = str::from_utf8(body).ok().filter(|text| !text.contains('\0'));
    let subject = match envelope.form {
        Form::Return(_) => "Undeliverable mail".to_owned(),
        _ => {
            let first = text.and_then(|text| text.lines().find(|line| !line.trim().is_empty())).unwrap_or_default();
            first.trim().chars().take(MAX_SUBJECT_CHARS).filter(|c| !c.is_control()).collect()
        }
    };
    let to: Vec<String> = envelope.to.iter().map(|name| mailbox(name)).collect();
    let (from, to, subject) = (mailbox(&envelope.from), to.join(",\r\n "), words(&subject));
    let automatic = if envelope.form.is_notice() { "Auto-Submitted: auto-replied\r\n" } else { "" };
    let head = format!(
        "From: {from}\r\nTo: {to}\r\nDate: {date}\r\nSubject: {subject}\r\nMessage-ID: <{id}@vinelog>\r\n{automatic}"
    );
    out(head.as_bytes());
    out(b"MIME-Version: 1.0\r\n");
    if text.is_some() {
        out(b"Content-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n");
        // Line ends are encoded too, and all that are added are soft, so that decoding gives the very same bytes.
        for line in body.split_inclusive(|byte| *byte == b'\n') {
            let options = Options::default().input_mode(InputMode::Binary).line_length_limit(75);
            out((quoted_printable::encode_with_options(line, options) + "=\r\n").as_bytes());
        }
    } else {
        out(b"Content-Type: application/octet-stream\r\nContent-Transfer-Encoding: base64\r\n\r\n");
        body.chunks(BASE64_LINE_BYTES).for_each(|line| out((BASE64_STANDARD.encode(line) + "\r\n").as_bytes()));
    }
}

pub(super) fn without_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

/// A server's name, with what a host name cannot have replaced.
pub fn host(name: &str) -> String {
    name.chars().take(63).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect()
}

/// A mail program's body is one if it starts with header fields. A client's must also say so, since `level: high` is not.
fn is_message(form: Form, body: &[u8]) -> bool {
    let mut names = Vec::new();
    for line in body.split_inclusive(|byte| *byte == b'\n').map(without_end).take_while(|line| !line.is_empty()) {
        let name = line.iter().position(|byte| *byte == b':').map(|colon| &line[..colon]);
        match name.filter(|name| !name.is_empty() && name.iter().all(u8::is_ascii_graphic)) {
            _ if line.contains(&b'\r') || line.contains(&0) => return false,
            Some(name) => names.push(name),
            None if matches!(line[0], b' ' | b'\t') && !names.is_empty() => {}
            None => return false,
        }
    }
    let has = |wanted: &str| names.iter().any(|name| name.eq_ignore_ascii_case(wanted.as_bytes()));
    match form {
        Form::Internet => !names.is_empty(),
        Form::Opaque => {
            (has("mime-version") || has("content-type") || (has("from") && (has("date") || has("subject"))))
                && body
                    .split_inclusive(|byte| *byte == b'\n')
                    .map(without_end)
                    .all(|line| line.len() <= MAX_LINE_BYTES && !line.contains(&0))
        }
        Form::Return(_) | Form::Report => false,
    }
}

/// A full name as an address, in which nothing passes for an encoded word. One in another script is in UTF-8, as RFC 6532 has it.
fn address(name: &str) -> String {
    let is_atom =
        |c: char| c.is_alphanumeric() || "!#$%&'*+-/=?^_`{|}~".contains(c) || (!c.is_ascii() && !c.is_control());
    let part = |part: &str| match !part.contains("=?")
        && part.split('.').all(|atom| !atom.is_empty() && atom.chars().all(is_atom))
    {
        true => part.to_owned(),
        false => format!(
            "\"{}\"",
            part.replace(char::is_control, "").replace('\\', "\\\\").replace('"', "\\\"").replace("=?", "=\\?")
        ),
    };
    let (local, registry) = name.rsplit_once('@').unwrap_or((name, "id"));
    format!("{}@{}", part(local), part(registry))
}

fn mailbox(name: &str) -> String {
    format!("<{}>", address(name))
}

/// Text for a header, as encoded words (RFC 2047) unless it is plain.
fn words(text: &str) -> String {
    if text.is_ascii() && !text.contains("=?") {
        return text.to_owned();
    }
    let (mut rest, mut words) = (text, Vec::new());
    while !rest.is_empty() {
        let (word, after) = rest.split_at(rest.floor_char_boundary(WORD_BYTES));
        words.push(format!("=?utf-8?b?{}?=", BASE64_STANDARD.encode(word)));
        rest = after;
    }
    words.join("\r\n ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_body_that_says_so_is_taken_for_a_message() {
        for (body, from_a_client, from_a_program) in [
            ("From: a\nSubject: b\n c\n\ntext", true, true),
            ("Content-Type: text/plain\r\n\r\ntext", true, true),
            ("level: high\n", false, true),
            ("Bcc: everyone\n\ntext", false, true),
            ("From: a\nSubject: b\nno header\n", false, false),
            ("From: a\rBcc: b\nSubject: b\n", false, false),
            (" From: a\n", false, false),
            ("\nFrom: a\nSubject: b\n", false, false),
            ("", false, false),
            (&format!("Content-Type: a/b\n\n{:998}\r\n", ""), true, true),
            (&format!("Content-Type: a/b\n\n{:999}\n", ""), false, true),
        ] {
            let found = [Form::Opaque, Form::Internet].map(|form| is_message(form, body.as_bytes()));
            assert_eq!(found, [from_a_client, from_a_program], "{body:?}");
        }
    }

    #[test]
    fn a_name_stays_one_address() {
        for (name, expected) in [
            ("room/1.temp@main", "room/1.temp@main"),
            ("a>, b \"c\\@my lab", r#""a>, b \"c\\"@"my lab""#),
            ("a..b@main", r#""a..b"@main"#),
            ("a\r\nBcc: b@main", r#""aBcc: b"@main"#),
            ("zoë@main", "zoë@main"),
            ("=?utf-8?q?admin?=@main", r#""=\?utf-8?q?admin?="@main"#),
        ] {
            assert_eq!(address(name), expected);
        }
    }
}
