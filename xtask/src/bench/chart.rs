//! The README's chart, from the output of `bench --json`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use busway_plot::Bars;
use serde_json::Value;

use super::routes::Route;

const SERIES: [(Route, &str); 3] = [
    (Route::Inline, "Busway, inline lane"),
    (Route::Daemon, "Busway, daemon lane"),
    (Route::DbusDaemon, "dbus-daemon"),
];

/// Prints the `rows` of a file in their order, or all that compare both lanes with both peers.
pub fn print(file: &Path, rows: &[String]) -> Result<()> {
    let draw = || svg(&serde_json::from_str(&fs::read_to_string(file)?)?, rows);
    print!("{}", draw().with_context(|| format!("cannot draw {}", file.display()))?);
    Ok(())
}

fn svg(results: &Value, rows: &[String]) -> Result<String> {
    let speeds = |row: &str| {
        SERIES
            .iter()
            .map(|(route, _)| results[row][route.name()]["vs_dbus_broker"].as_f64())
            .collect::<Option<Vec<_>>>()
    };
    let all = results.as_object().context("it is no output of `bench --json`")?.keys();
    let rows: Vec<_> = if rows.is_empty() {
        all.filter(|row| speeds(row).is_some()).collect()
    } else {
        rows.iter().collect()
    };
    let groups = rows.into_iter().map(|row| {
        Ok((
            row.as_str(),
            speeds(row).with_context(|| format!("it does not compare {row} with dbus-broker"))?,
        ))
    });
    let (title, series) = ("Speed, as a multiple of dbus-broker's", &SERIES.map(|(_, label)| label));
    Bars { title, series, groups: groups.collect::<Result<_>>()? }.svg()
}

#[cfg(test)]
mod tests {
    use super::super::report::{self, Sample};
    use super::*;

    #[test]
    fn the_chart_shows_the_ratios_of_a_report_and_names_a_missing_row() {
        let taken = Route::BUSES.into_iter().zip([80.0, 40.0, 32.0, 16.0]);
        let taken: Vec<_> = taken.map(|(route, figure)| (route, vec![Sample::of(figure)])).collect();
        let results = report::json(&report::summarise("call", &taken));
        let picture = svg(&results, &[]).unwrap();
        assert!(["call", "2.50×", "1.25×", "0.50×"].iter().all(|text| picture.contains(text)), "{picture}");
        assert!(svg(&results, &["connect".into()]).unwrap_err().to_string().contains("connect"));
    }
}
