//! What each client holds over time: a row for each scenario, and a column for each policy.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::scenarios::Scenario;
use crate::simulation::{Outcome, Policy, RUNS_FOR};

const PANEL: (u32, u32) = (320, 200);
/// Few enough to keep the file small.
const EVERY_NTH_SAMPLE: usize = 4;

pub(crate) fn draw(path: &Path, rows: &[(&Scenario, [Outcome; 3])]) -> Result<()> {
    let sheet = SVGBackend::new(path, (3 * PANEL.0, rows.len() as u32 * PANEL.1)).into_drawing_area();
    sheet.fill(&WHITE)?;
    for (panels, (scenario, outcomes)) in sheet.split_evenly((rows.len(), 3)).chunks(3).zip(rows) {
        let (shares, samples) = (scenario.shares(), outcomes.iter().flat_map(|outcome| &outcome.holdings).flatten());
        let top = 105.0 * samples.map(|(_, held)| *held).fold(0.0, f64::max);
        for ((panel, outcome), policy) in panels.iter().zip(outcomes).zip(Policy::ALL) {
            let mut chart = ChartBuilder::on(panel)
                .caption(format!("{}, by {}", scenario.name, policy.name()), ("sans-serif", 17))
                .margin(6)
                .x_label_area_size(32)
                .y_label_area_size(42)
                .build_cartesian_2d(0.0..RUNS_FOR, 0.0..top)?;
            let whole = |value: &f64| format!("{value:.0}");
            let mut mesh = chart.configure_mesh();
            mesh.disable_mesh().x_labels(7).y_labels(5).x_label_formatter(&whole).y_label_formatter(&whole);
            mesh.x_desc("time, in longest TTLs").y_desc("% of capacity").draw()?;
            for (at, (held, share)) in outcome.holdings.iter().zip(&shares).enumerate() {
                let fair = [(0.0, 100.0 * share), (RUNS_FOR, 100.0 * share)];
                chart.draw_series(LineSeries::new(fair, RGBColor(190, 190, 190)))?;
                let points = held.iter().step_by(EVERY_NTH_SAMPLE).map(|(now, held)| (*now, 100.0 * held));
                let hue = 0.6 + at as f64 / shares.len() as f64;
                chart.draw_series(LineSeries::new(points, HSLColor(hue.fract(), 0.7, 0.4)))?;
            }
        }
    }
    Ok(sheet.present()?)
}
