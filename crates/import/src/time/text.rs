//! Splits a written date or time into its fields, leaving open what one cell cannot settle.
//!
//! jiff's parsers each want one known layout, while a column may mix several. jiff judges the fields afterwards.

use jiff::{
    civil::{Date, Time},
    tz::Offset,
};

use crate::{DateOrder, number::narrow};

const MAX_TIME_BYTES: usize = 100;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A cell shaped like a date, a time of day or both. Its fields may still be out of range.
#[derive(Debug, Clone, Copy, Default)]
pub struct Written {
    pub date: Option<WrittenDate>,
    pub clock: Option<Clock>,
    pub offset: Option<Offset>,
}

#[derive(Debug, Clone, Copy)]
pub struct WrittenDate {
    year: u32,
    /// The day and the month, or the reverse if `order_open` and the file is month-first.
    pub pair: (u32, u32),
    pub order_open: bool,
    pub short_year: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Clock {
    hour: u32,
    minute: u32,
    second: u32,
    nanosecond: u32,
}

impl Written {
    pub fn parse(text: &str) -> Option<Self> {
        // Most cells are plain numbers, and no time has so little besides digits.
        let mut marks = text.bytes().filter(|byte| !byte.is_ascii_digit());
        if text.len() > MAX_TIME_BYTES || matches!((marks.next(), marks.next()), (None | Some(b'.' | b','), None)) {
            return None;
        }
        let text = narrow(text);
        let start = Scanner(&text);
        start
            .whole(Scanner::date_first)
            .or_else(|| start.whole(Scanner::clock_first))
            .or_else(|| start.whole(Scanner::ctime))
    }

    /// Reads `YYYYMMDD`, with or without `HH`, `HHMM` or `HHMMSS` after it.
    pub fn parse_digits(digits: &str) -> Option<Self> {
        let (date, clock) = digits.split_at_checked(8)?;
        let date = Some(Scanner(date).whole(Scanner::compact_date)?);
        let clock = if clock.is_empty() { None } else { Some(Scanner(clock).whole(Scanner::compact_clock)?) };
        Some(Self { date, clock, offset: None })
    }
}

impl WrittenDate {
    fn new(year: &str, month: u32, day: u32) -> Option<Self> {
        let year_number = match (year.len(), year.parse().ok()?) {
            (4, year) => year,
            // The pivot of POSIX `strptime`.
            (2, year @ ..69) => 2000 + year,
            (2, year) => 1900 + year,
            _ => return None,
        };
        Some(Self { year: year_number, pair: (day, month), order_open: false, short_year: year.len() == 2 })
    }

    /// The date, if the calendar has it.
    pub fn resolve(self, order: DateOrder) -> Option<Date> {
        let (day, month) = match self.pair {
            (month, day) if self.order_open && order == DateOrder::Mdy => (day, month),
            pair => pair,
        };
        Date::new(self.year as i16, month as i8, day as i8).ok()
    }
}

impl Clock {
    /// Whether this is `24:00`, which loggers write for the midnight that ends a day.
    pub fn ends_day(self) -> bool {
        self == Self { hour: 24, ..Self::default() }
    }

    /// The time of day, if a clock shows it.
    pub fn resolve(self) -> Option<Time> {
        let hour = if self.ends_day() { 0 } else { self.hour };
        Time::new(hour as i8, self.minute as i8, self.second as i8, self.nanosecond as i32).ok()
    }
}

/// Parses `Z`, `UTC`, `GMT`, `+01:00`, `+0100`, `+01` or `UTC+1`.
pub fn parse_offset(text: &str) -> Option<Offset> {
    Scanner(&narrow(text)).whole(Scanner::offset)
}

/// The text not yet read.
#[derive(Clone, Copy)]
struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    /// `2024-01-31`, `31/01/2024 2:30 PM`, `Wed, 31 Jan 2024 14:30:00 +0100`, `20240131T143000Z`.
    fn date_first(&mut self) -> Option<Written> {
        let compact = self.attempt(|s| {
            let date = s.compact_date()?;
            s.one_of("Tt_- ")?;
            Some((date, s.attempt(Self::clock).or_else(|| s.compact_clock())?))
        });
        if let Some((date, clock)) = compact {
            return Some(Written { date: Some(date), clock: Some(clock), offset: self.attempt(Self::offset) });
        }
        self.attempt(|s| s.name(&WEEKDAYS));
        let date = Some(self.date()?);
        if self.0.is_empty() {
            return Some(Written { date, ..Written::default() });
        }
        self.skip(",Tt_-:");
        self.attempt(|s| s.keyword("at"));
        Some(Written { date, clock: Some(self.clock()?), offset: self.attempt(Self::offset) })
    }

    /// `14:30`, `14:30:00+01:00`, `14:30 31/01/2024`.
    fn clock_first(&mut self) -> Option<Written> {
        let clock = Some(self.clock()?);
        let offset = self.attempt(Self::offset);
        Some(Written { date: self.attempt(Self::date), clock, offset })
    }

    /// `Wed Jan 31 14:30:00 UTC 2024`.
    fn ctime(&mut self) -> Option<Written> {
        self.attempt(|s| s.name(&WEEKDAYS));
        let (month, day, clock) = (self.name(&MONTHS)?, self.day()?, self.clock()?);
        let offset = self.attempt(Self::offset);
        self.skip("");
        Some(Written { date: Some(WrittenDate::new(self.digits(), month, day)?), clock: Some(clock), offset })
    }

    fn date(&mut self) -> Option<WrittenDate> {
        self.skip(",");
        self.attempt(Self::year_first).or_else(|| self.attempt(Self::year_last)).or_else(|| self.with_month_name())
    }

    fn year_first(&mut self) -> Option<WrittenDate> {
        let year = Some(self.digits()).filter(|year| year.len() == 4)?;
        let mark = self.one_of("-/.年")?;
        let month = self.attempt(Self::small).or_else(|| self.name(&MONTHS))?;
        self.one_of("-/.月").filter(|&second| second == mark || mark == '年')?;
        let day = self.small()?;
        self.one_of("日");
        WrittenDate::new(year, month, day)
    }

    fn year_last(&mut self) -> Option<WrittenDate> {
        let start = self.0.len();
        let first = self.small()?;
        let mark = self.one_of("-/.")?;
        self.skip("");
        let second = self.small()?;
        self.one_of("-/.").filter(|&again| again == mark)?;
        self.skip("");
        let date = WrittenDate::new(self.digits(), second, first)?;
        let is_version = mark == '.' && date.short_year && self.0.is_empty() && start < "01.02.24".len();
        (!is_version).then_some(WrittenDate { order_open: true, ..date })
    }

    fn with_month_name(&mut self) -> Option<WrittenDate> {
        let (month, day) = match self.attempt(Self::day) {
            Some(day) => (self.name(&MONTHS)?, day),
            None => (self.name(&MONTHS)?, self.day()?),
        };
        self.skip(",-/.");
        WrittenDate::new(self.digits(), month, day)
    }

    fn compact_date(&mut self) -> Option<WrittenDate> {
        let digits = Some(self.digits()).filter(|digits| digits.len() == 8)?;
        WrittenDate::new(&digits[..4], digits[4..6].parse().ok()?, digits[6..].parse().ok()?)
    }

    fn day(&mut self) -> Option<u32> {
        self.skip("-/.");
        let day = self.small()?;
        ["st", "nd", "rd", "th"].into_iter().find_map(|suffix| self.attempt(|s| s.keyword(suffix)));
        Some(day)
    }

    fn clock(&mut self) -> Option<Clock> {
        self.skip("");
        let mut clock = Clock { hour: self.small()?, ..Clock::default() };
        let has_minutes = self.one_of(":").is_some();
        if has_minutes {
            clock.minute = self.small()?;
            if self.one_of(":").is_some() {
                clock.second = self.small()?;
                clock.nanosecond = self.attempt(Self::fraction).unwrap_or(0);
            }
        }
        match self.attempt(Self::is_afternoon) {
            Some(afternoon) if clock.hour <= 12 => clock.hour = clock.hour % 12 + if afternoon { 12 } else { 0 },
            Some(true) | None if has_minutes => {}
            _ => return None,
        }
        Some(clock)
    }

    fn compact_clock(&mut self) -> Option<Clock> {
        let digits = Some(self.digits()).filter(|digits| matches!(digits.len(), 2 | 4 | 6))?;
        let field = |at: usize| digits.get(at..at + 2).and_then(|field| field.parse().ok()).unwrap_or(0);
        let nanosecond = if digits.len() == 6 { self.attempt(Self::fraction).unwrap_or(0) } else { 0 };
        Some(Clock { hour: field(0), minute: field(2), second: field(4), nanosecond })
    }

    /// Nanoseconds. A log holds nothing finer, so further digits are dropped.
    fn fraction(&mut self) -> Option<u32> {
        self.one_of(".,")?;
        let digits = Some(self.digits()).filter(|digits| !digits.is_empty())?;
        let padded = digits.bytes().chain(std::iter::repeat(b'0')).take(9);
        Some(padded.fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')))
    }

    fn is_afternoon(&mut self) -> Option<bool> {
        self.skip("");
        let half = self.one_of("aApP")?;
        self.skip(".");
        self.one_of("mM")?;
        self.one_of(".");
        Some(half.eq_ignore_ascii_case(&'p'))
    }

    fn offset(&mut self) -> Option<Offset> {
        let is_utc = ["z", "utc", "gmt"].into_iter().any(|name| self.attempt(|s| s.keyword(name)).is_some());
        let offset = self.attempt(Self::signed_offset).or(is_utc.then_some(Offset::UTC))?;
        // The offset settles the instant, so a zone's name after it adds nothing.
        self.attempt(|s| {
            s.skip("");
            s.one_of("[(")?;
            s.0 = s.0.split_once([']', ')'])?.1;
            Some(())
        });
        self.attempt(|s| s.keyword("utc").filter(|()| offset == Offset::UTC));
        Some(offset)
    }

    fn signed_offset(&mut self) -> Option<Offset> {
        self.skip("");
        let sign = if self.one_of("+-")? == '-' { -1 } else { 1 };
        let (hours, minutes) = match self.digits() {
            both if both.len() == 4 => both.split_at(2),
            hours if hours.len() > 2 => return None,
            hours if self.one_of(":").is_some() => (hours, Some(self.digits()).filter(|minutes| minutes.len() == 2)?),
            hours => (hours, "0"),
        };
        let (hours, minutes): (i32, i32) = (hours.parse().ok()?, minutes.parse().ok()?);
        Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok().filter(|_| hours < 24 && minutes < 60)
    }

    /// The position, from 1, of the name that the next word spells or shortens to three letters or more.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        self.skip(",-/.");
        let word = Some(self.take_while(|c| c.is_ascii_alphabetic())).filter(|word| word.len() >= 3)?;
        let matches = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        names.iter().position(matches).map(|index| index as u32 + 1)
    }

    fn keyword(&mut self, keyword: &str) -> Option<()> {
        self.skip("");
        self.take_while(|c| c.is_ascii_alphabetic()).eq_ignore_ascii_case(keyword).then_some(())
    }

    /// A number of one or two digits.
    fn small(&mut self) -> Option<u32> {
        Some(self.digits()).filter(|digits| digits.len() <= 2)?.parse().ok()
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_digit())
    }

    /// Passes any white space and any of `marks`.
    fn skip(&mut self, marks: &str) {
        self.take_while(|c| c.is_whitespace() || marks.contains(c));
    }

    fn one_of(&mut self, marks: &str) -> Option<char> {
        let next = self.0.chars().next().filter(|&c| marks.contains(c))?;
        self.0 = &self.0[next.len_utf8()..];
        Some(next)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|c| !wanted(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    /// Runs `read`, and takes back what it read if it fails.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    /// Runs `read`, which must use up the text.
    fn whole<T>(mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        read(&mut self).filter(|_| self.0.is_empty())
    }
}
