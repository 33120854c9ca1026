//! Figures as people read them.

use std::time::Duration;

/// Three digits and a unit.
pub fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds < 999.5e-6 => scaled(seconds * 1e6, "µs"),
        seconds if seconds < 999.5e-3 => scaled(seconds * 1e3, "ms"),
        seconds if seconds < 3600.0 => scaled(seconds, "s"),
        seconds => scaled(seconds / 3600.0, "h"),
    }
}

/// Three digits and a unit, in powers of 1,000.
pub fn bytes(bytes: u64) -> String {
    match bytes as f64 {
        ..1e3 => format!("{bytes}B"),
        bytes @ ..999.5e3 => scaled(bytes / 1e3, "kB"),
        bytes @ ..999.5e6 => scaled(bytes / 1e6, "MB"),
        bytes => scaled(bytes / 1e9, "GB"),
    }
}

fn scaled(value: f64, unit: &str) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{unit}")
}

/// For JSON, which has times as numbers of microseconds. The fraction keeps the nanoseconds.
pub fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// The date and time in UTC, if its year has four digits.
pub fn date(time: Duration) -> Option<String> {
    const YEAR_10000: u64 = 253_402_300_800;
    (time.as_secs() < YEAR_10000)
        .then(|| humantime::format_rfc3339_micros(std::time::UNIX_EPOCH + time).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_that_rounds_up_takes_the_next_unit() {
        let times = [1_234, 99_960, 999_499, 999_600, 25_000_000_000].map(Duration::from_nanos).map(time);
        assert_eq!(times, ["1.23µs", "100µs", "999µs", "1.00ms", "25.0s"]);
        assert_eq!(time(Duration::from_secs(5400)), "1.50h");
        assert_eq!([999, 1000, 999_600].map(bytes), ["999B", "1.00kB", "1.00MB"]);
    }

    #[test]
    fn a_time_from_a_damaged_file_has_no_date() {
        assert_eq!(date(Duration::from_secs(86_400)).unwrap(), "1970-01-02T00:00:00.000000Z");
        assert_eq!(date(Duration::MAX), None);
    }
}
