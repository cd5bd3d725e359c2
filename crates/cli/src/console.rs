//! The standard streams. Text that others may have chosen never reaches a terminal as control codes.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::Path;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;
use zeroize::Zeroizing;

use crate::failure::{Failure, Outcome};

const MAX_SECRET_BYTES: u64 = 4096;

/// Prints results, as text or as JSON.
#[derive(Clone, Copy)]
pub(crate) struct Console {
    pub(crate) json: bool,
}

impl Console {
    pub(crate) fn result(self, text: impl Display, json: Value) -> Outcome {
        print(if self.json { format!("{json}\n") } else { format!("{text}\n") }.as_bytes())
    }
}

pub(crate) fn print(bytes: &[u8]) -> Outcome {
    let mut out = io::stdout().lock();
    let written = match out.is_terminal() {
        true => out.write_all(escaped(bytes).as_bytes()),
        false => out.write_all(bytes),
    };
    written.and_then(|()| out.flush()).map_err(Failure::output)
}

/// Whether a person is likely to read standard output.
pub(crate) fn shows_output() -> bool {
    io::stdout().is_terminal()
}

/// Writes a message to standard error.
pub(crate) fn tell(label: &str, message: impl Display) {
    let _ = io::stderr().write_all(escaped(format!("{label}: {message}\n").as_bytes()).as_bytes());
}

/// A progress bar, which shows on a terminal only.
pub(crate) fn progress(verb: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} {eta}");
    let bar = ProgressBar::new(length).with_style(style.expect("the template is fixed"));
    bar.with_message(verb).with_finish(ProgressFinish::AndClear)
}

/// Whether a person is likely to read standard error.
pub(crate) fn has_terminal() -> bool {
    io::stderr().is_terminal()
}

/// A password or passphrase from the terminal, where a new one is typed twice, or else the first line of standard input.
pub(crate) fn secret(what: &str, is_new: bool) -> Outcome<Zeroizing<String>> {
    let unread = |error: io::Error| Failure::bad_input(format!("cannot read the {what}: {error}"));
    if !io::stdin().is_terminal() {
        let mut line = Zeroizing::new(Vec::new());
        io::stdin().lock().take(MAX_SECRET_BYTES + 3).read_until(b'\n', &mut line).map_err(unread)?;
        if line.iter().filter(|byte| !b"\r\n".contains(byte)).count() as u64 > MAX_SECRET_BYTES {
            return Err(Failure::bad_input(format!("the {what} is too long: more than {MAX_SECRET_BYTES} bytes")));
        }
        return match line.lines().next().transpose().map_err(unread)?.map(Zeroizing::new) {
            Some(line) => Ok(line),
            None => Err(Failure::bad_input(format!(
                "a {what} is needed\nhint: type it at a terminal, or pipe it to standard input"
            ))),
        };
    }
    let ask = |prompt| rpassword::prompt_password(prompt).map(Zeroizing::new).map_err(unread);
    let typed = ask(format!("{} {what}: ", if is_new { "New" } else { "The" }))?;
    if is_new && ask("Again: ".to_owned())? != typed {
        return Err(Failure::bad_input(format!("the two {what}s differ")));
    }
    Ok(typed)
}

/// Opens a file that the user named, or standard input for `-`.
pub(crate) fn open(path: &Path) -> Outcome<Box<dyn Read>> {
    if path == "-" { Ok(Box::new(io::stdin())) } else { Ok(Box::new(File::open(path).map_err(Failure::at(path))?)) }
}

/// Reads such a file whole, if it is no longer than `what` may be.
pub(crate) fn read_file(path: &Path, what: &str, limit_bytes: usize) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(limit_bytes as u64 + 1).read_to_end(&mut bytes).map_err(Failure::at(path))?;
    if bytes.len() > limit_bytes {
        let limit = bytesize::ByteSize(limit_bytes as u64);
        let source = if path == "-" { Path::new("standard input") } else { path };
        return Err(Failure::bad_input(format!("{} is longer than {limit}, the limit for {what}", source.display())));
    }
    Ok(bytes)
}

/// `3 rows`, or `1 row`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn escaped(bytes: &[u8]) -> Cow<'_, str> {
    let is_plain = |c: char| !c.is_control() || c == '\n' || c == '\t';
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| text.chars().all(is_plain)) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            // JSON has this escape too, so JSON stays valid.
            let _ = if is_plain(c) { text.write_char(c) } else { write!(text, "\\u{:04x}", u32::from(c)) };
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text.into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_terminal_gets_no_control_codes() {
        assert_eq!(super::escaped("21 °C\t好\n".as_bytes()), "21 °C\t好\n");
        assert_eq!(super::escaped(b"\x1b[2J\r\xc2\x9b\xff"), r"\u001b[2J\u000d\u009b\xff");
    }
}
