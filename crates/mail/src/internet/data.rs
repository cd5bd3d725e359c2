//! A body as it comes after SMTP's DATA. No I/O.
//!
//! Programs also send files whose lines end in a bare LF. They then add a CRLF before the final dot. Python's smtplib
//! doubles a dot after such an LF, and curl does not. Both declare the file's length, which tells which was done.

use vinelog_registry::mail::MAX_BODY_BYTES;

pub(super) struct Data {
    /// `None` once it is too long.
    body: Option<Vec<u8>>,
    /// The last two bytes that came.
    last: [u8; 2],
    /// Whether those were an empty line after a bare LF.
    is_padded: bool,
}

impl Default for Data {
    fn default() -> Self {
        Self { body: Some(Vec::new()), last: *b"\r\n", is_padded: false }
    }
}

impl Data {
    /// Takes a line, or a part of one, and returns whether more follows. Only a dot between two CRLFs ends the body, so
    /// no text can pass for commands.
    pub(super) fn take(&mut self, piece: &[u8]) -> bool {
        let starts_line = self.last == *b"\r\n";
        if starts_line && piece == b".\r\n" {
            return false;
        }
        self.is_padded = !starts_line && self.last[1] == b'\n' && piece == b"\r\n";
        self.last = piece.last_chunk().copied().unwrap_or([self.last[1], piece[0]]);
        self.body.take_if(|body| body.len() > MAX_BODY_BYTES);
        let text = piece.strip_prefix(b".").filter(|_| starts_line).unwrap_or(piece);
        self.body.iter_mut().for_each(|body| body.extend_from_slice(text));
        true
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.body.as_ref().map_or(0, Vec::len)
    }

    pub(super) fn give_up(&mut self) {
        self.body = None;
    }

    /// The body, unless it is too long.
    pub(super) fn finish(self, declared_bytes: usize) -> Option<Vec<u8>> {
        let mut body = self.body?;
        body.truncate(body.len() - if self.is_padded { 2 } else { 0 });
        let is_doubled =
            |at: usize| body[at..].starts_with(b"..") && matches!(body[..at], [b'\n'] | [.., 0..=12 | 14.., b'\n']);
        let doubled = (0..body.len()).filter(|at| is_doubled(*at)).count();
        // A file that had no last line end was given one.
        if doubled > 0 && body.len() - doubled == declared_bytes + if self.is_padded { 0 } else { 2 } {
            body = (0..body.len()).filter(|at| !is_doubled(*at)).map(|at| body[at]).collect();
        }
        Some(body).filter(|body| body.len() <= MAX_BODY_BYTES)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_body_ends_only_at_a_dot_between_two_crlfs_and_keeps_its_own_dots() {
        for (sent, declared_bytes, body) in [
            (".\r\n", 0, ""),
            ("..a\r\n...\r\n.\r\nQUIT\r\n", 0, ".a\r\n..\r\n"),
            ("a\r\n\r\n.\r\n", 0, "a\r\n\r\n"),
            ("a\n.\nMAIL\n.\r\nb\r\n.\nc\r\n.\r\n", 0, "a\n.\nMAIL\n.\r\nb\r\n\nc\r\n"),
            ("a\n..b\n...c\n\r\n.\r\n", 11, "a\n..b\n...c\n"),
            ("a\n..b\n...c\n\r\n.\r\n", 9, "a\n.b\n..c\n"),
            ("a\n..b\n...c\r\n.\r\n", 10, "a\n..b\n...c\r\n"),
            ("a\n..b\n...c\r\n.\r\n", 8, "a\n.b\n..c\r\n"),
        ] {
            let mut data = super::Data::default();
            assert!(!sent.split_inclusive('\n').all(|line| data.take(line.as_bytes())), "{sent:?}");
            assert_eq!(data.finish(declared_bytes).unwrap(), body.as_bytes(), "{sent:?}");
        }
    }
}
