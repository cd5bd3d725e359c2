//! The figures, and how they stand to their targets. No I/O.

use std::fmt;

use crate::load::Round;
use crate::registry::Figures;
use crate::vinelog::Footprint;

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) sync_us: Vec<f64>,
    pub(crate) vinelog: Vec<Round>,
    pub(crate) nats: Vec<Round>,
    pub(crate) redis: Vec<Round>,
    /// Of a private log, and of a public one.
    pub(crate) footprints: Option<(Footprint, Footprint)>,
    /// Of the registry and of networks.
    pub(crate) others: Figures,
}

type Figure = fn(&Round) -> Option<f64>;

const APPENDS: Figure = |round| Some(round.appends_per_s);
const REPLAY: Figure = |round| Some(round.replayed_per_s);
const SINGLE: Figure = |round| Some(round.single_us);
const SINGLES_REPLAY: Figure = |round| round.singles_replayed_per_s;

#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Report {
    /// Each is not a number if a part that it needs was not run.
    fn targets(&self) -> Vec<(String, f64, Target)> {
        use Target::{AtLeast, AtMost};
        let of = |rounds: &[Round], figure: Figure| median(rounds.iter().filter_map(figure).collect());
        let (own, nats, redis) = (|f| of(&self.vinelog, f), |f| of(&self.nats, f), |f| of(&self.redis, f));
        let mut targets = vec![
            (
                "Pipelined appends, × the faster peer".into(),
                own(APPENDS) / nats(APPENDS).max(redis(APPENDS)),
                AtLeast(3.0),
            ),
            ("Replay, × NATS".into(), own(REPLAY) / nats(REPLAY), AtLeast(1.5)),
            ("Replay of single appends, × batched".into(), own(SINGLES_REPLAY) / own(REPLAY), AtLeast(0.5)),
            ("One at a time, × Redis".into(), own(SINGLE) / redis(SINGLE), AtMost(2.5)),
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
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Median (range) | Vinelog | NATS | Redis |\n|---|---|---|---|")?;
        let rows = [
            ("Pipelined appends, thousands a second", APPENDS, 1e3),
            ("Replay, thousands a second", REPLAY, 1e3),
            ("Replay of single appends, thousands a second", SINGLES_REPLAY, 1e3),
            ("One at a time, µs", SINGLE, 1.0),
        ];
        for (label, figure, unit) in rows {
            let cell =
                |rounds: &Vec<Round>| spread(rounds.iter().filter_map(figure).map(|value| value / unit).collect());
            writeln!(f, "| {label} | {} |", [&self.vinelog, &self.nats, &self.redis].map(cell).join(" | "))?;
        }
        writeln!(
            f,
            "\nOne sync of this disk, µs: {}\n\n| | Measured | Target | |\n|---|---|---|---|",
            spread(self.sync_us.clone())
        )?;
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
    range.map(|(min, max)| format!("{:.0} ({min:.0}–{max:.0})", median(values))).unwrap_or_default()
}
