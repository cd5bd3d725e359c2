//! Numbers as people write them, and their one spelling in JSON. No digit passes through a float.

use std::{borrow::Cow, fmt, net::Ipv4Addr};

use crate::Decimal;

/// Beyond this, no common JSON reader holds the number, and the cell is more likely an identifier such as `12e999`.
const MAX_EXPONENT: i64 = 308;
/// The most zeros written out before a number is spelled with an exponent instead.
const MAX_PADDING_ZEROS: i64 = 30;
/// Thousands marks that are never decimal marks.
const NEUTRAL_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// An exact decimal: `0.DIGITS` times ten to the power `point`. Zero has no digits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Number {
    negative: bool,
    /// Without leading or trailing zeros.
    digits: String,
    point: i64,
}

impl Number {
    /// Reads a trimmed cell. A whole number with a leading zero, such as `007`, is an identifier and gives `None`.
    pub fn parse(text: &str, decimal: Decimal) -> Option<Self> {
        let (mark, thousands) = match decimal {
            Decimal::Point => ('.', ','),
            Decimal::Comma => (',', '.'),
        };
        let text = narrow(text);
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
        if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == mark) {
            return None;
        }
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, Some(i64::from(exponent.parse::<i16>().ok()?))),
            None => (unsigned, None),
        };
        let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
        let mut digits = match whole.chars().find(|c| !c.is_ascii_digit()) {
            None => whole.to_owned(),
            Some(group) if exponent.is_none() && (group == thousands || NEUTRAL_MARKS.contains(&group)) => {
                ungroup(whole, group)?
            }
            Some(_) => return None,
        };
        // A sign or a fraction shows that leading zeros are a logger's padding.
        let is_identifier = whole.len() > 1 && text.starts_with('0') && fraction.is_empty();
        if is_identifier || !is_digits(fraction) || (digits.is_empty() && fraction.is_empty()) {
            return None;
        }
        let whole_length = digits.len() as i64;
        digits.push_str(fraction);
        digits.truncate(digits.trim_end_matches('0').len());
        if digits.is_empty() {
            return Some(Self { negative: false, digits, point: 1 });
        }
        let leading_zeros = digits.len() - digits.trim_start_matches('0').len();
        digits.drain(..leading_zeros);
        let point = whole_length - leading_zeros as i64 + exponent.unwrap_or(0);
        ((point - 1).abs() <= MAX_EXPONENT).then(|| Self { negative: text.starts_with('-'), digits, point })
    }

    /// Reads a cell with a decimal point if it can, else with a decimal comma.
    pub fn parse_either(text: &str) -> Option<Self> {
        Self::parse(text, Decimal::Point).or_else(|| Self::parse(text, Decimal::Comma))
    }

    /// The whole part of this number times ten to the power `exponent`, if it is positive and fits.
    pub fn scaled(&self, exponent: i64) -> Option<i64> {
        let length = usize::try_from(self.point + exponent).ok().filter(|_| !self.negative)?;
        let mut digits = self.digits.bytes().chain(std::iter::repeat(b'0')).take(length);
        digits.try_fold(0_i64, |sum, digit| sum.checked_mul(10)?.checked_add(i64::from(digit - b'0')))
    }

    pub fn is_whole(&self) -> bool {
        self.digits.len() as i64 <= self.point
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { negative, digits, point } = self;
        let sign = if *negative { "-" } else { "" };
        let trailing_zeros = point - digits.len() as i64;
        if trailing_zeros > MAX_PADDING_ZEROS || -point > MAX_PADDING_ZEROS {
            let (first, rest) = digits.split_at(1);
            write!(f, "{sign}{first}{}{rest}e{}", if rest.is_empty() { "" } else { "." }, point - 1)
        } else if trailing_zeros >= 0 {
            write!(f, "{sign}{digits:0<width$}", width = *point as usize)
        } else if *point > 0 {
            let (whole, fraction) = digits.split_at(*point as usize);
            write!(f, "{sign}{whole}.{fraction}")
        } else {
            write!(f, "{sign}0.{}{digits}", "0".repeat(-point as usize))
        }
    }
}

/// Removes thousands marks that stand where thousands marks belong.
fn ungroup(whole: &str, mark: char) -> Option<String> {
    let mut groups = whole.split(mark);
    let first = groups.next()?;
    let regular = (1..=3).contains(&first.len())
        && is_digits(first)
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && is_digits(group));
    (regular && whole.parse::<Ipv4Addr>().is_err()).then(|| whole.replace(mark, ""))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Replaces the full-width forms of East Asian keyboards, and the typographic minus, with ASCII.
pub fn narrow(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return Cow::Borrowed(text);
    }
    let narrow = |c| match c {
        '！'..='～' => char::from((u32::from(c) - 0xfee0) as u8),
        '−' => '-',
        _ => c,
    };
    Cow::Owned(text.chars().map(narrow).collect())
}
