//! Names (`name@registry`) and the patterns that match them.

use std::fmt;
use std::hash::{Hash, Hasher};

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

use crate::LogId;
use crate::limits::MAX_NAME_BYTES;

/// A full name. It keeps its spelling, and equals any name that differs only in case or Unicode normalisation.
#[derive(Debug, Clone)]
pub struct Name {
    text: String,
    folded: String,
}

/// A full name in which each `*` stands for any text, `/` included.
#[derive(Debug, Clone)]
pub struct Pattern(Name);

/// Why a text is not a name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid name: {reason}")]
pub struct BadName {
    text: String,
    reason: &'static str,
}

impl Name {
    /// Reads `name@registry`, or a bare name in `registry`.
    pub fn parse(text: &str, registry: &str) -> Result<Self, BadName> {
        Self::parse_with(text, registry, false)
    }

    fn parse_with(text: &str, registry: &str, stars: bool) -> Result<Self, BadName> {
        let (local, registry) = text.split_once('@').unwrap_or((text, registry));
        match fault(local, stars).or_else(|| fault(registry, false)) {
            Some(reason) => Err(BadName { text: text.chars().take(80).collect(), reason }),
            None => {
                let text = format!("{local}@{registry}");
                Ok(Self { folded: fold(&text), text })
            }
        }
    }

    /// The name as it was spelt.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The form that all spellings of this name share.
    pub fn folded(&self) -> &str {
        &self.folded
    }

    /// What stands before the `@`.
    pub fn local(&self) -> &str {
        self.text.split_once('@').map_or("", |(local, _)| local)
    }

    /// What stands after it.
    pub fn registry(&self) -> &str {
        self.text.split_once('@').map_or("", |(_, registry)| registry)
    }

    /// Whether the name belongs to `registry`.
    pub fn is_in(&self, registry: &str) -> bool {
        self.folded.split_once('@').is_some_and(|(_, own)| own == fold(registry))
    }
}

/// Unicode's canonical caseless form, composed so that a `*` never splits a letter from its accent.
fn fold(text: &str) -> String {
    text.nfd().default_case_fold().nfc().collect()
}

/// Whether a character is invisible, or reorders or breaks the text around it, so that one name could pass for another.
/// The two joiners are not among them, since some scripts need those.
pub fn disrupts(c: char) -> bool {
    let is_invisible = matches!(c, '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}');
    c.is_control() || is_invisible || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
}

fn fault(part: &str, stars: bool) -> Option<&'static str> {
    if part.is_empty() {
        Some("it is empty before or after the @")
    } else if part.len() > MAX_NAME_BYTES {
        Some("it is longer than 255 bytes")
    } else if part.contains('@') {
        Some("it has more than one @")
    } else if !stars && part.contains('*') {
        Some("* is only for patterns, before the @")
    } else if part.contains(disrupts) {
        Some("it has a control or invisible character")
    } else if part.trim() != part {
        Some("it starts or ends with a space")
    } else if part.parse::<LogId>().is_ok() {
        Some("64 hex digits are an id")
    } else {
        None
    }
}

impl Pattern {
    /// Reads a pattern. Without an `@`, it matches in `registry`.
    pub fn parse(text: &str, registry: &str) -> Result<Self, BadName> {
        Name::parse_with(text, registry, true).map(Self)
    }

    /// The pattern as it was spelt.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// The form that all spellings of this pattern share.
    pub fn folded(&self) -> &str {
        self.0.folded()
    }

    /// The registry in which it matches.
    pub fn registry(&self) -> &str {
        self.0.registry()
    }

    /// Whether `name` fits.
    pub fn matches(&self, name: &Name) -> bool {
        self.matches_folded(&name.folded)
    }

    /// The same, given [`Name::folded`].
    pub fn matches_folded(&self, name: &str) -> bool {
        let mut parts = self.folded().split('*');
        let Some(rest) = parts.next().and_then(|prefix| name.strip_prefix(prefix)) else { return false };
        let Some(suffix) = parts.next_back() else { return rest.is_empty() };
        rest.strip_suffix(suffix)
            .and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1)))
            .is_some()
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.folded == other.folded
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.folded.hash(state);
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> Name {
        Name::parse(text, "main").unwrap()
    }

    #[test]
    fn spelling_is_kept_and_does_not_matter() {
        assert_eq!(name("Room 1/Temp.°C").as_str(), "Room 1/Temp.°C@main");
        assert_eq!(name("Straße"), name("STRASSE@Main"));
        assert_eq!(name("café"), name("CAFE\u{301}"));
        assert_ne!(name("cafe"), name("café"));
        assert_ne!(name("a"), name("a@lab"));
    }

    #[test]
    fn bad_names_are_refused_with_the_reason() {
        for (text, reason) in [
            ("", "empty"),
            ("a@", "empty"),
            ("a@b@c", "more than one @"),
            ("a*", "only for patterns"),
            ("a\nb", "control"),
            ("a\u{202e}b", "control"),
            (" a", "space"),
            (&"x".repeat(256), "255 bytes"),
            (&"a".repeat(64), "an id"),
        ] {
            let error = Name::parse(text, "main").unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }

    #[test]
    fn patterns_match_whole_names() {
        for (pattern, text, matches) in [
            ("*", "a/b", true),
            ("*", "a@lab", false),
            ("room/*", "Room/1/temp", true),
            ("room/*", "bedroom/1", false),
            ("*/temp", "a/temp2", false),
            ("a*a", "a", false),
            ("a*b*c", "acbc", true),
            ("a*b*c", "acc", false),
            ("cafe*", "café", false),
            ("plain", "plain", true),
        ] {
            assert_eq!(Pattern::parse(pattern, "main").unwrap().matches(&name(text)), matches, "{pattern} {text}");
        }
    }
}
