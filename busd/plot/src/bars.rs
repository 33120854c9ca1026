//! Ratios as groups of horizontal bars. The picture has a background of its own, so it suits light and dark pages.

use anyhow::{Result, ensure};
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use crate::draw::{COLOURS, font, label};

const WIDTH: i32 = 800;
const HEADING: i32 = 76;
const FOOTING: i32 = 24;
/// Where the bars begin, and how long the longest is.
const LEFT: i32 = 160;
const LENGTH: f64 = 570.0;
const BAR: i32 = 15;
const GAP: i32 = 12;
const LEGEND_COLUMN: i32 = 200;

pub struct Bars<'a> {
    pub title: &'a str,
    /// The legend.
    pub series: &'a [&'a str],
    /// Each has a name, and a ratio for each series.
    pub groups: Vec<(&'a str, Vec<f64>)>,
}

impl Bars<'_> {
    /// A line marks the ratio 1.
    pub fn svg(&self) -> Result<String> {
        let ratios = || self.groups.iter().flat_map(|(_, ratios)| ratios).copied();
        ensure!(ratios().next().is_some(), "there is no ratio to draw");
        ensure!(ratios().all(|ratio| ratio.is_finite() && ratio >= 0.0), "a ratio is negative, or no number");
        let highest = ratios().fold(1.0, f64::max);
        #[allow(clippy::cast_possible_truncation, reason = "it is at most LENGTH")]
        let x = |ratio: f64| LEFT + (ratio / highest * LENGTH).round() as i32;
        let bars = BAR * i32::try_from(self.series.len())?;
        let bottom = HEADING + (bars + GAP) * i32::try_from(self.groups.len())?;

        let mut text = String::new();
        let size = (WIDTH.unsigned_abs(), (bottom + FOOTING).unsigned_abs());
        let root = SVGBackend::with_string(&mut text, size).into_drawing_area();
        root.fill(&WHITE)?;
        root.draw_text(&label(self.title), &font(22, HPos::Center), (WIDTH / 2, 22))?;
        for ((column, name), colour) in (0..).zip(self.series).zip(COLOURS) {
            let left = LEFT + column * LEGEND_COLUMN;
            root.draw(&Rectangle::new([(left, 46), (left + 12, 58)], colour.filled()))?;
            root.draw_text(&label(name), &font(16, HPos::Left), (left + 18, 52))?;
        }
        root.draw(&PathElement::new([(x(1.0), HEADING - GAP / 2), (x(1.0), bottom)], BLACK))?;
        root.draw_text("1×", &font(16, HPos::Center), (x(1.0), bottom + FOOTING / 2))?;
        for (group, (name, ratios)) in (0..).zip(&self.groups) {
            let top = HEADING + group * (bars + GAP);
            root.draw_text(&label(name), &font(17, HPos::Right), (LEFT - 10, top + bars / 2))?;
            for ((row, &ratio), colour) in (0..).zip(ratios).zip(COLOURS) {
                let (y, end) = (top + row * BAR, x(ratio));
                // The line passes behind the figures.
                root.draw(&Rectangle::new([(end, y), (end + 46, y + BAR - 1)], WHITE.filled()))?;
                root.draw(&Rectangle::new([(LEFT, y), (end, y + BAR - 1)], colour.filled()))?;
                root.draw_text(&format!("{ratio:.2}×"), &font(15, HPos::Left), (end + 5, y + BAR / 2))?;
            }
        }
        root.present()?;
        drop(root);
        Ok(text)
    }
}
