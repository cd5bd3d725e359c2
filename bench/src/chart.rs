//! Vinelog beside its peers, as a panel of bars for each figure.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

const SYSTEMS: [(&str, RGBColor); 3] =
    [("Vinelog", RGBColor(46, 125, 50)), ("NATS", RGBColor(150, 150, 150)), ("Redis", RGBColor(190, 190, 190))];
const PANEL: (u32, u32) = (440, 105);
const BARS_FROM: i32 = 75;
const LONGEST_BAR: f64 = 300.0;
const ROW: i32 = 23;

/// Each panel has a title and a figure for each system, which is not a number if it has none.
pub(crate) fn draw(path: &Path, panels: &[(&str, [f64; 3])]) -> Result<()> {
    let rows = panels.len().div_ceil(2);
    let sheet = SVGBackend::new(path, (2 * PANEL.0, rows as u32 * PANEL.1)).into_drawing_area();
    sheet.fill(&WHITE)?;
    for (panel, (title, figures)) in sheet.split_evenly((rows, 2)).iter().zip(panels) {
        let write = |text: &str, at| panel.draw(&Text::new(text, at, ("sans-serif", 16)));
        panel.draw(&Text::new(*title, (10, 10), ("sans-serif", 16, FontStyle::Bold)))?;
        let largest = figures.iter().copied().fold(0.0, f64::max);
        for (row, ((name, colour), figure)) in (0..).zip(SYSTEMS.iter().zip(figures).filter(|(_, it)| !it.is_nan())) {
            let (top, end) = (32 + row * ROW, BARS_FROM + (figure / largest * LONGEST_BAR) as i32);
            panel.draw(&Rectangle::new([(BARS_FROM, top), (end, top + ROW - 5)], colour.filled()))?;
            write(name, (10, top + 4))?;
            write(&format!("{figure:.0}"), (end + 6, top + 4))?;
        }
    }
    Ok(sheet.present()?)
}
