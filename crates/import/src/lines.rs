//! Numbered lines of UTF-8 text, of bounded length, ended by LF, CRLF or CR.

use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, Take};

use crate::{ImportError, MAX_LINE_BYTES};

/// One line, without its ending.
#[derive(Debug, Clone)]
pub struct Line {
    pub number: u64,
    pub text: String,
}

impl Line {
    /// Whether the line is blank, or a code fence that came along when the data was copied from a page.
    pub fn is_filler(&self) -> bool {
        let text = self.text.trim();
        let is_fence = |language: &str| language.bytes().all(|byte| byte.is_ascii_alphanumeric());
        text.is_empty() || text.strip_prefix("```").is_some_and(is_fence)
    }

    pub fn is_comment(&self) -> bool {
        let text = self.text.trim_start();
        text.starts_with('#') || text.starts_with("//")
    }
}

/// One pass over a file.
pub struct Lines<R> {
    input: BufReader<Take<R>>,
    count: u64,
    after_cr: bool,
}

impl<R: Read + Seek> Lines<R> {
    /// Starts at the top. Every pass stops at the same `length_bytes`, so a file that grows adds no unchecked rows.
    pub fn rewind(mut input: R, length_bytes: u64) -> Result<Self, ImportError> {
        input.rewind()?;
        Ok(Self { input: BufReader::with_capacity(64 << 10, input.take(length_bytes)), count: 0, after_cr: false })
    }
}

impl<R: Read> Lines<R> {
    fn read(&mut self) -> Result<Option<Line>, ImportError> {
        let line = self.count + 1;
        let mut bytes = Vec::new();
        loop {
            let buffer = match self.input.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            };
            if buffer.is_empty() {
                if self.input.get_ref().limit() > 0 {
                    return Err(ImportError::Changed);
                }
                if bytes.is_empty() {
                    return Ok(None);
                }
                break;
            }
            if std::mem::take(&mut self.after_cr) && buffer[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let length = end.unwrap_or(buffer.len());
            if bytes.len() + length > MAX_LINE_BYTES {
                return Err(ImportError::LineTooLong { line });
            }
            bytes.extend_from_slice(&buffer[..length]);
            self.after_cr = buffer.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                break;
            }
        }
        // NUL is valid UTF-8, but only binary or damaged files hold it.
        let mut text =
            String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or(ImportError::NotUtf8 { line })?;
        // Files that were joined end to end have byte-order marks on later lines too.
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
        self.count = line;
        Ok(Some(Line { number: line, text }))
    }
}

impl<R: Read> Iterator for Lines<R> {
    type Item = Result<Line, ImportError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
