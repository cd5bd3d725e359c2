//! Receipts, invites and names.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use vinelog_core::receipt::{self, Proven};
use vinelog_core::{LogId, Name, Pattern, encode, sha256};
use vinelog_registry::Invitation;

use crate::{Target, stored_text};

/// The input is a receipt, and is also tried as the content of a real one's `extra` line. Only the real record may pass.
pub(crate) const RECEIPTS: Target = Target {
    name: "receipts",
    run: |input| {
        static REAL: LazyLock<(String, LogId)> =
            LazyLock::new(|| (stored_text("receipt"), stored_text("id").parse().unwrap()));
        let (real, id) = &*REAL;
        let altered = real.replace(extra(real), &BASE64_STANDARD.encode(input));
        let proven = [input, altered.as_bytes()].into_iter().filter_map(|file| receipt::check(file, id).ok());
        proven.inspect(|Proven { n, data, .. }| assert_eq!((*n, &data[..]), (7, &b"7"[..]))).count() > 0
    },
    seeds: || vec![stored_text("receipt").into(), BASE64_STANDARD.decode(extra(&stored_text("receipt"))).unwrap()],
};

/// The input is an invite, and is also tried as the content of one.
pub(crate) const INVITES: Target = Target {
    name: "invites",
    run: |input| {
        let checked = format!("vinelog1.{}", BASE64_URL_SAFE_NO_PAD.encode([input, &sha256(input)[..4]].concat()));
        let read = [&*String::from_utf8_lossy(input), &checked].map(Invitation::parse).into_iter().flatten();
        read.inspect(|invite| assert_eq!(encode(&Invitation::parse(&invite.to_string()).unwrap()), encode(invite)))
            .count()
            > 0
    },
    seeds: || vec![stored_text("invite").into(), encode(&Invitation::parse(&stored_text("invite")).unwrap())],
};

/// The input is a name, and after a line feed a pattern. A name that is taken means the same when it is given again.
pub(crate) const NAMES: Target = Target {
    name: "names",
    run: |input| {
        let Ok(text) = str::from_utf8(input) else { return false };
        let (name, pattern) = text.split_once('\n').unwrap_or((text, "*"));
        let (name, pattern) = (Name::parse(name, "main"), Pattern::parse(pattern, "main"));
        let Ok(name) = name else { return false };
        let again = Name::parse(name.as_str(), "other").unwrap();
        assert_eq!((again.as_str(), again.folded()), (name.as_str(), name.folded()));
        assert!(Pattern::parse(&format!("*@{}", name.registry()), "other").is_ok_and(|all| all.matches(&name)));
        pattern.is_ok_and(|pattern| pattern.matches(&name))
    },
    seeds: || ["room/temp\nroom/*", "Straße/e\u{301}@Lab\n*SS*@lab", "İ😀 ǅ"].map(Vec::from).into(),
};

fn extra(receipt: &str) -> &str {
    receipt.lines().find_map(|line| line.strip_prefix("extra ")).unwrap()
}
