//! Samples over time. Memory is bounded: a long run is kept more coarsely, and further names are left out.

/// More points in a line than the picture has pixels would show nothing more.
const MAX_POINTS: usize = 1024;
/// As many names as there are colours that one can tell apart.
pub(crate) const MAX_NAMES: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Rate,
    Limit,
    Fill,
}

/// One run. Lines of one name have one colour, and each takes its samples in the order of time.
#[derive(Default)]
pub struct Recording {
    pub(crate) names: Vec<String>,
    pub(crate) lines: Vec<Line>,
    /// Whether a name was left out.
    pub(crate) is_partial: bool,
}

impl Recording {
    /// Adds a measured rate.
    pub fn rate(&mut self, name: &str, seconds: f64, bits_per_second: f64) {
        self.add(Kind::Rate, name, seconds, bits_per_second);
    }

    /// Adds the rate to which `name` is held. It is drawn dashed.
    pub fn limit(&mut self, name: &str, seconds: f64, bits_per_second: f64) {
        self.add(Kind::Limit, name, seconds, bits_per_second);
    }

    /// Adds a buffer's level, from 0 to 1.
    pub fn fill(&mut self, name: &str, seconds: f64, level: f64) {
        self.add(Kind::Fill, name, seconds, level.clamp(0.0, 1.0));
    }

    fn add(&mut self, kind: Kind, name: &str, seconds: f64, value: f64) {
        if !seconds.is_finite() || !value.is_finite() {
            return;
        }
        let point = Point { seconds, value, samples: 1 };
        if let Some(line) = self.lines.iter_mut().find(|line| line.kind == kind && line.name == name) {
            return line.add(point);
        }
        if !self.names.iter().any(|known| known == name) {
            if self.names.len() == MAX_NAMES {
                self.is_partial = true;
                return;
            }
            self.names.push(name.into());
        }
        self.lines.push(Line { kind, name: name.into(), points: vec![point], samples_per_point: 1 });
    }
}

pub(crate) struct Line {
    pub kind: Kind,
    pub name: String,
    points: Vec<Point>,
    samples_per_point: u32,
}

#[derive(Clone, Copy)]
struct Point {
    seconds: f64,
    value: f64,
    samples: u32,
}

impl Point {
    /// Rates are averaged. A buffer keeps its lowest level, so that no stall is smoothed away.
    fn merge(self, other: Self, kind: Kind) -> Self {
        let samples = self.samples.saturating_add(other.samples);
        let mean = |a: f64, b: f64| a + (b - a) * f64::from(other.samples) / f64::from(samples);
        let value =
            if kind == Kind::Fill { self.value.min(other.value) } else { mean(self.value, other.value) };
        Self { seconds: mean(self.seconds, other.seconds), value, samples }
    }
}

impl Line {
    fn add(&mut self, point: Point) {
        let kind = self.kind;
        match self.points.last_mut() {
            Some(last) if last.samples < self.samples_per_point => *last = last.merge(point, kind),
            _ => {
                if self.points.len() == MAX_POINTS {
                    self.points = self.points.as_chunks().0.iter().map(|&[a, b]| a.merge(b, kind)).collect();
                    self.samples_per_point = self.samples_per_point.saturating_mul(2);
                }
                self.points.push(point);
            }
        }
    }

    /// Pairs of seconds and value.
    pub fn points(&self) -> impl Iterator<Item = (f64, f64)> {
        self.points.iter().map(|point| (point.seconds, point.value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_its_span_its_mean_rate_and_its_one_stall_in_bounded_memory() {
        let mut run = Recording::default();
        for second in 0..100_000 {
            run.rate("a", second.into(), f64::from(second % 2) * 10.0);
            run.fill("a", second.into(), if second == 777 { 0.0 } else { 1.0 });
        }
        let [rate, fill] = [0, 1].map(|index| run.lines[index].points().collect::<Vec<_>>());
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&rate.len()));
        assert!(rate[0].0 < 200.0 && rate.last().unwrap().0 > 99_800.0);
        assert!(rate.iter().all(|(_, value)| (value - 5.0).abs() < 1e-6));
        assert_eq!(fill.iter().filter(|(_, level)| *level == 0.0).count(), 1);
    }

    #[test]
    fn names_past_the_limit_and_values_that_are_no_numbers_are_left_out() {
        let mut run = Recording::default();
        run.fill("nothing", 0.0, f64::NAN);
        assert!(run.lines.is_empty());
        (0..100).for_each(|name| run.rate(&name.to_string(), 0.0, 1.0));
        assert!(run.lines.len() == MAX_NAMES && run.is_partial);
    }
}
