//! The picture: a column for each run, with rates above and buffer levels below. All columns share their scales.

use anyhow::{Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::recording::{Kind, Line, MAX_NAMES, Recording};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: i32 = 1000;
const TITLE_HEIGHT: i32 = 36;
const RATES_HEIGHT: i32 = 290;
const LEVELS_HEIGHT: i32 = 210;
const LEGEND_ROW: i32 = 22;
const LABELS_WIDTH: i32 = 64;
/// The longest name that is written in full.
const MAX_LABEL: usize = 100;

/// The first seven stay distinct for readers who confuse red and green.
pub const COLOURS: [RGBColor; MAX_NAMES] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(106, 61, 154),
    RGBColor(140, 86, 75),
    RGBColor(127, 127, 127),
    RGBColor(153, 153, 51),
    RGBColor(136, 34, 85),
];

/// Draws each run under its title, side by side.
pub fn svg(runs: &[(&str, &Recording)]) -> Result<String> {
    ensure!(!runs.is_empty(), "there is no run to draw");
    let scales = Scales::of(runs);
    let legend = Legend::of(runs, &scales);
    let charts_height = TITLE_HEIGHT + RATES_HEIGHT + LEVELS_HEIGHT;
    let mut text = String::new();
    {
        let size = (WIDTH.unsigned_abs(), (charts_height + legend.height()).unsigned_abs());
        let root = SVGBackend::with_string(&mut text, size).into_drawing_area();
        root.fill(&WHITE)?;
        let (charts, below) = root.split_vertically(charts_height);
        for (column, (title, run)) in charts.split_evenly((1, runs.len())).iter().zip(runs) {
            let middle = (i32::try_from(column.dim_in_pixel().0)? + LABELS_WIDTH) / 2;
            column.draw_text(&label(title), &font(22, HPos::Center), (middle, TITLE_HEIGHT / 2 + 4))?;
            let (rates, levels) = column.margin(TITLE_HEIGHT, 0, 0, 0).split_vertically(RATES_HEIGHT);
            let (fills, others): (Vec<_>, _) = run.lines.iter().partition(|line| line.kind == Kind::Fill);
            chart(&rates, &scales, &scales.rate, &others)?;
            chart(&levels, &scales, &Axis { title: "Buffer level (%)", unit: 0.01, end: 104.0 }, &fills)?;
        }
        legend.draw(&below)?;
        root.present()?;
    }
    Ok(text)
}

struct Axis {
    title: &'static str,
    /// How much of a sample's value makes one step on the axis.
    unit: f64,
    end: f64,
}

impl Axis {
    /// The axis from 0 to `end`, in the largest of `units` that leaves it a few steps.
    fn up_to(end: f64, units: [(f64, &'static str); 3]) -> Self {
        let (unit, title) = units.into_iter().rfind(|(unit, _)| end >= 2.0 * unit).unwrap_or(units[0]);
        Self { title, unit, end: (end / unit).max(1.0) }
    }
}

struct Scales<'a> {
    time: Axis,
    rate: Axis,
    names: Vec<&'a String>,
}

impl<'a> Scales<'a> {
    fn of(runs: &[(&str, &'a Recording)]) -> Self {
        let lines = || runs.iter().flat_map(|(_, run)| &run.lines);
        let seconds = lines().flat_map(Line::points).map(|point| point.0).fold(0.0, f64::max);
        let highest = |kind| {
            let points = lines().filter(|line| line.kind == kind).flat_map(Line::points);
            points.map(|point| point.1).fold(0.0, f64::max)
        };
        // A limit far above all traffic must not flatten the picture. It runs along the top edge.
        let rate = highest(Kind::Rate).max(highest(Kind::Limit).min(1.5 * highest(Kind::Rate)));
        let mut names = Vec::new();
        for name in runs.iter().flat_map(|(_, run)| &run.names) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Self {
            time: Axis::up_to(seconds, [(1.0, "Time (s)"), (60.0, "Time (min)"), (3600.0, "Time (h)")]),
            rate: Axis::up_to(
                rate * 1.05,
                [(1e3, "Rate (kbit/s)"), (1e6, "Rate (Mbit/s)"), (1e9, "Rate (Gbit/s)")],
            ),
            names,
        }
    }

    fn pen(&self, name: &str) -> ShapeStyle {
        let index = self.names.iter().position(|known| *known == name).unwrap_or(0);
        COLOURS[index % COLOURS.len()].stroke_width(2)
    }
}

fn chart(area: &Area, scales: &Scales, values: &Axis, lines: &[&Line]) -> Result<()> {
    let time = &scales.time;
    let mut chart = ChartBuilder::on(area)
        .margin(6)
        .margin_right(18)
        .x_label_area_size(42)
        .y_label_area_size(LABELS_WIDTH)
        .build_cartesian_2d(0.0..time.end, 0.0..values.end)?;
    let number = |value: &f64| format!("{}", (value * 100.0).round() / 100.0);
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .y_labels(8)
        .x_label_formatter(&number)
        .y_label_formatter(&number)
        .label_style(("sans-serif", 16))
        .x_desc(time.title)
        .y_desc(values.title)
        .draw()?;
    for line in lines {
        let pen = scales.pen(&line.name);
        let scaled =
            |(seconds, value): (f64, f64)| (seconds / time.unit, (value / values.unit).min(values.end));
        let points: Vec<_> = line.points().map(scaled).collect();
        for stretch in stretches(&points) {
            let points = stretch.iter().copied();
            match (line.kind, stretch) {
                (_, &[only]) => chart.draw_series([Circle::new(only, 3, pen.filled())])?,
                (Kind::Limit, _) => {
                    chart.draw_series(DashedLineSeries::new(points, 5, 4, pen.stroke_width(1)))?
                }
                _ => chart.draw_series(LineSeries::new(points, pen))?,
            };
        }
    }
    Ok(())
}

/// Parts a line where its samples pause, so that a limit is not drawn while it was lifted.
fn stretches(points: &[(f64, f64)]) -> impl Iterator<Item = &[(f64, f64)]> {
    let mut steps: Vec<_> = points.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    steps.sort_by(f64::total_cmp);
    let usual = steps.get(steps.len() / 2).copied().unwrap_or(0.0);
    points.chunk_by(move |before, after| after.0 - before.0 <= 5.0 * usual)
}

/// Below the charts, where it hides no line.
struct Legend {
    entries: Vec<(String, Stroke)>,
    columns: i32,
}

enum Stroke {
    Solid(ShapeStyle),
    Dashed(ShapeStyle),
    None,
}

impl Legend {
    fn of(runs: &[(&str, &Recording)], scales: &Scales) -> Self {
        let mut entries = Vec::new();
        for name in &scales.names {
            let lines = || runs.iter().flat_map(|(_, run)| &run.lines).filter(|line| line.name == **name);
            if lines().any(|line| line.kind != Kind::Limit) {
                entries.push((label(name), Stroke::Solid(scales.pen(name))));
            }
            if lines().any(|line| line.kind == Kind::Limit) {
                entries.push((label(name) + ", limit", Stroke::Dashed(scales.pen(name).stroke_width(1))));
            }
        }
        if runs.iter().any(|(_, run)| run.is_partial) {
            entries.push((format!("only the first {MAX_NAMES} are drawn"), Stroke::None));
        }
        let longest = entries.iter().map(|(text, _)| text.chars().count()).max().unwrap_or(0);
        // Without the font, a character's width is a guess.
        let width = 60 + 7 * i32::try_from(longest).unwrap_or(0);
        Self { entries, columns: ((WIDTH - LABELS_WIDTH) / width).max(1) }
    }

    fn height(&self) -> i32 {
        let entries = i32::try_from(self.entries.len()).unwrap_or(0);
        LEGEND_ROW * ((entries + self.columns - 1) / self.columns) + 14
    }

    fn draw(&self, area: &Area) -> Result<()> {
        for (index, (text, stroke)) in (0..).zip(&self.entries) {
            let x = LABELS_WIDTH + index % self.columns * ((WIDTH - LABELS_WIDTH) / self.columns);
            let y = 14 + index / self.columns * LEGEND_ROW;
            let ends = [(x, y), (x + 24, y)];
            match *stroke {
                Stroke::Solid(pen) => area.draw(&PathElement::new(ends, pen))?,
                Stroke::Dashed(pen) => {
                    area.draw(&plotters::element::DashedPathElement::new(ends, 5, 4, pen))?
                }
                Stroke::None => {}
            }
            area.draw_text(text, &font(16, HPos::Left), (x + 30, y))?;
        }
        Ok(())
    }
}

pub fn font(size: i32, anchor: HPos) -> TextStyle<'static> {
    TextStyle::from(("sans-serif", size)).pos(Pos::new(anchor, VPos::Center))
}

/// plotters escapes markup, but not the characters that XML cannot hold at all.
pub fn label(text: &str) -> String {
    let is_barred = |character: char| character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}');
    text.chars()
        .take(MAX_LABEL)
        .map(|character| if is_barred(character) { '\u{fffd}' } else { character })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(picture: &str) -> Vec<String> {
        let document = roxmltree::Document::parse(picture).unwrap();
        let texts = document.descendants().filter(|node| node.has_tag_name("text"));
        texts.map(|node| node.text().unwrap().trim().to_owned()).collect()
    }

    #[test]
    fn runs_share_their_scales_and_a_legend() {
        let [mut slow, mut fast] = [Recording::default(), Recording::default()];
        for second in [0.0, 45.0] {
            slow.rate("stream", second, 1e3);
            fast.rate("stream", second, 3e6);
            fast.limit("background", second, 1e12);
        }
        let texts = texts(&svg(&[("Slow", &slow), ("Fast", &fast)]).unwrap());
        for (text, count) in
            [("Slow", 1), ("Rate (Mbit/s)", 2), ("Time (s)", 4), ("stream", 1), ("background, limit", 1)]
        {
            assert_eq!(texts.iter().filter(|found| *found == text).count(), count, "{text} in {texts:?}");
        }
    }

    #[test]
    fn a_pause_in_the_samples_is_a_gap_in_the_line() {
        let points = [0.0, 1.0, 3.0, 4.0, 30.0, 31.0].map(|seconds| (seconds, 1.0));
        assert_eq!(stretches(&points).map(<[_]>::len).collect::<Vec<_>>(), [4, 2]);
    }

    #[test]
    fn a_name_stays_text() {
        let mut run = Recording::default();
        run.fill("</text><script>&\x1b\u{ffff}", 0.0, 0.5);
        assert!(texts(&svg(&[("<a>", &run)]).unwrap()).contains(&"</text><script>&\u{fffd}\u{fffd}".into()));
    }

    #[test]
    fn an_empty_run_has_its_axes() {
        assert!(
            texts(&svg(&[("Empty", &Recording::default())]).unwrap()).contains(&"Buffer level (%)".into())
        );
    }
}
