//! The figures, and how they stand to their targets. No I/O.

use std::fmt;

use crate::load::{RECORD_BYTES, Round};
use crate::machine::Limits;
use crate::network::{NATS_REPLICATED, REPLICATED};
use crate::registry::Figures;
use crate::vinelog::Footprint;

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) limits: Vec<Limits>,
    pub(crate) vinelog: Vec<Round>,
    pub(crate) nats: Vec<Round>,
    pub(crate) redis: Vec<Round>,
    /// Of a private log, and of a public one.
    pub(crate) footprints: Option<(Footprint, Footprint)>,
    /// Of the registry and of networks.
    pub(crate) others: Figures,
}

type Figure = fn(&Round) -> f64;
type Limit = fn(&Limits) -> f64;

const APPENDS: Figure = |round| round.appends_per_s;
const PUBLIC: Figure = |round| round.public_per_s;
const LARGE: Figure = |round| round.large_bytes_per_s;
const REPLAY: Figure = |round| round.replayed_per_s;
const SINGLE: Figure = |round| round.single_us;
const SINGLES_REPLAY: Figure = |round| round.singles_replayed_per_s;
const MANY: Figure = |round| round.many_per_s;
const DELIVERED: Figure = |round| round.delivered_per_s;

/// Each has a label and a unit.
const ROWS: [(&str, Figure, f64); 8] = [
    ("Pipelined appends, thousands a second", APPENDS, 1e3),
    ("The same, public", PUBLIC, 1e3),
    ("64 KiB records, MB a second", LARGE, 1e6),
    ("Replay, thousands a second", REPLAY, 1e3),
    ("Replay of single appends, thousands a second", SINGLES_REPLAY, 1e3),
    ("One at a time, µs", SINGLE, 1.0),
    ("256 logs, one record in flight each, thousands a second", MANY, 1e3),
    ("Delivered to 1,000 subscribers, thousands a second", DELIVERED, 1e3),
];

/// A record's length and time, and what encryption adds.
const HEADER_BYTES: f64 = 10.0;
const SEAL_BYTES: f64 = 45.0;

#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Report {
    /// The figures that Vinelog and a peer both have.
    pub(crate) fn comparisons(&self) -> Vec<(&str, [f64; 3])> {
        let of_all = |(label, figure, unit): (_, Figure, f64)| {
            (
                label,
                [&self.vinelog, &self.nats, &self.redis]
                    .map(|rounds| median(rounds.iter().map(figure).collect()) / unit),
            )
        };
        let other = |label| self.others.iter().find(|row| row.0 == label).map_or(f64::NAN, |row| row.1);
        let replicated = (REPLICATED, [other(REPLICATED), other(NATS_REPLICATED), f64::NAN]);
        let all = ROWS.map(of_all).into_iter().chain([replicated]);
        all.filter(|(_, [own, nats, redis])| !own.is_nan() && !nats.max(*redis).is_nan()).collect()
    }

    /// Each is not a number if a part that it needs was not run.
    fn targets(&self) -> Vec<(String, f64, Target)> {
        use Target::{AtLeast, AtMost};
        let of = |rounds: &[Round], figure: Figure| median(rounds.iter().map(figure).collect());
        let (own, nats, redis) = (|f| of(&self.vinelog, f), |f| of(&self.nats, f), |f| of(&self.redis, f));
        let faster = nats(APPENDS).max(redis(APPENDS));
        let disk = self.nearness(LARGE, |limits| limits.synced_bytes_per_s() / 2.0);
        let cached = self.nearness(LARGE, |limits| limits.cached_bytes_per_s / 2.0);
        let mut targets = vec![
            ("Pipelined appends, × the faster peer".into(), own(APPENDS) / faster, AtLeast(4.0)),
            ("The same, public".into(), own(PUBLIC) / faster, AtLeast(7.0)),
            ("64 KiB records, % of what the disk can sync twice".into(), disk, AtLeast(70.0)),
            ("The same, of what it can through the page cache".into(), cached, AtLeast(70.0)),
            ("Replay, × NATS".into(), own(REPLAY) / nats(REPLAY), AtLeast(2.5)),
            ("Replay of single appends, × batched".into(), own(SINGLES_REPLAY) / own(REPLAY), AtLeast(0.5)),
            ("One at a time, × Redis".into(), own(SINGLE) / redis(SINGLE), AtMost(2.0)),
            ("256 logs, × Redis".into(), own(MANY) / redis(MANY), AtLeast(0.2)),
            ("1,000 subscribers, × NATS".into(), own(DELIVERED) / nats(DELIVERED), AtLeast(2.0)),
        ];
        if let Some((private, public)) = &self.footprints {
            let peak_mb = private.peak_memory_bytes.max(public.peak_memory_bytes) as f64 / 1e6;
            targets.extend([
                (format!("Server's peak memory with {} records, MB", private.records), peak_mb, AtMost(100.0)),
                ("Disk beyond the payload, private, bytes a record".into(), private.disk_overhead_bytes, AtMost(80.0)),
                ("Disk beyond the payload, public, bytes a record".into(), public.disk_overhead_bytes, AtMost(24.0)),
            ]);
        }
        targets
    }

    /// Vinelog's figure in percent of a limit, each round against that round's.
    fn nearness(&self, figure: Figure, limit: Limit) -> f64 {
        let part = |(round, limits)| figure(round) / limit(limits);
        100.0 * median(self.vinelog.iter().zip(&self.limits).map(part).collect())
    }

    fn write_limits(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PLAIN_BYTES: f64 = RECORD_BYTES as f64 + HEADER_BYTES;
        let limits: [(&str, Limit); 6] = [
            ("One sync, µs", |limits| limits.sync_us),
            ("Writing and syncing, MB a second", |limits| limits.direct_bytes_per_s / 1e6),
            ("The same through the page cache", |limits| limits.cached_bytes_per_s / 1e6),
            ("Hashing a record into a tree, ns", |limits| limits.hash_ns),
            ("Signing, µs", |limits| limits.sign_us),
            ("Checking a signature, µs", |limits| limits.check_us),
        ];
        writeln!(f, "\n| The machine | Median (range) |\n|---|---|")?;
        for (label, limit) in limits {
            writeln!(f, "| {label} | {} |", spread(self.limits.iter().map(limit).collect()))?;
        }
        if self.vinelog.is_empty() {
            return Ok(());
        }
        let rows: [(&str, Figure, Limit); 7] = [
            ("Pipelined | The disk, for journal and server", APPENDS, |it| {
                it.synced_bytes_per_s() / (2.0 * PLAIN_BYTES + SEAL_BYTES)
            }),
            ("Public | The same", PUBLIC, |it| it.synced_bytes_per_s() / (2.0 * PLAIN_BYTES)),
            ("64 KiB records | The same", LARGE, |it| it.synced_bytes_per_s() / 2.0),
            ("Replay | Hashing on all cores", REPLAY, |it| it.cores * 1e9 / it.hash_ns),
            ("1,000 subscribers | The same", DELIVERED, |it| it.cores * 1e9 / it.hash_ns),
            (
                "One at a time | Two syncs, a signature and its check",
                |round| 1.0 / round.single_us,
                |it| 1.0 / (2.0 * it.sync_us + it.sign_us + it.check_us),
            ),
            ("256 logs | Signing and checking on all cores", MANY, |it| it.cores * 1e6 / (it.sign_us + it.check_us)),
        ];
        writeln!(f, "\n| | Its limit | Reached, % |\n|---|---|---|")?;
        rows.into_iter()
            .try_for_each(|(label, figure, limit)| writeln!(f, "| {label} | {:.0} |", self.nearness(figure, limit)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Median (range) | Vinelog | NATS | Redis |\n|---|---|---|---|")?;
        for (label, figure, unit) in ROWS {
            let cell = |rounds: &Vec<Round>| spread(rounds.iter().map(|round| figure(round) / unit).collect());
            writeln!(f, "| {label} | {} |", [&self.vinelog, &self.nats, &self.redis].map(cell).join(" | "))?;
        }
        self.write_limits(f)?;
        writeln!(f, "\n| | Measured | Target | |\n|---|---|---|---|")?;
        let logs = self.targets().into_iter().map(|(label, value, target)| (label, value, Some(target)));
        for (label, value, target) in logs.chain(self.others.clone()).filter(|(_, value, _)| !value.is_nan()) {
            let verdict = |is_met| if is_met { "met" } else { "MISSED" };
            match target {
                Some(Target::AtLeast(bound)) => {
                    writeln!(f, "| {label} | {value:.2} | ≥ {bound} | {} |", verdict(value >= bound))
                }
                Some(Target::AtMost(bound)) => {
                    writeln!(f, "| {label} | {value:.2} | ≤ {bound} | {} |", verdict(value <= bound))
                }
                None => writeln!(f, "| {label} | {value:.0} | | |"),
            }?;
        }
        Ok(())
    }
}

/// Not a number if there are no values.
pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).map_or(f64::NAN, |upper| upper.midpoint(values[(values.len() - 1) / 2]))
}

fn spread(values: Vec<f64>) -> String {
    let range = values.iter().copied().reduce(f64::min).zip(values.iter().copied().reduce(f64::max));
    range
        .filter(|(min, _)| !min.is_nan())
        .map(|(min, max)| format!("{:.0} ({min:.0}–{max:.0})", median(values)))
        .unwrap_or_default()
}
