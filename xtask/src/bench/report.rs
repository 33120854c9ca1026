//! From samples to medians and ratios, as a table or as JSON.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::routes::Route;

/// The unit of most figures.
pub const MICROS: &str = "us";

/// One run, or the median of several. Only busd has wake-ups and a share.
#[derive(Clone, Copy)]
pub struct Sample {
    /// In its row's unit. Times are per operation, as are the wake-ups.
    pub figure: f64,
    pub wakeups: Option<f64>,
    /// The part of all messages that the kernel carried, from 0 to 1.
    pub kernel_share: Option<f64>,
}

impl Sample {
    pub fn of(figure: f64) -> Self {
        Self { figure, wakeups: None, kernel_share: None }
    }
}

pub struct Row {
    workload: &'static str,
    route: Route,
    median: Sample,
    /// How many times faster this route is than each of the two.
    vs_dbus_daemon: Option<f64>,
    vs_dbus_broker: Option<f64>,
    unit: &'static str,
}

impl Row {
    /// For a figure in another unit, which is also its key in JSON.
    pub fn counting(self, unit: &'static str) -> Self {
        Self { unit, ..self }
    }
}

pub fn summarise(workload: &'static str, samples: &[(Route, Vec<Sample>)]) -> Vec<Row> {
    let figure = |wanted: Route| {
        let (_, taken) = samples.iter().find(|(route, _)| *route == wanted)?;
        median(taken.iter().map(|sample| sample.figure))
    };
    let row = |(route, taken): &(Route, Vec<Sample>)| {
        let own = figure(*route)?;
        // There is none to a figure of nothing, such as the other buses' maps.
        let ratio = |other| figure(other).map(|other| other / own).filter(|ratio| ratio.is_normal());
        Some(Row {
            workload,
            route: *route,
            median: Sample {
                figure: own,
                wakeups: median(taken.iter().filter_map(|sample| sample.wakeups)),
                kernel_share: median(taken.iter().filter_map(|sample| sample.kernel_share)),
            },
            vs_dbus_daemon: ratio(Route::DbusDaemon),
            vs_dbus_broker: ratio(Route::DbusBroker),
            unit: MICROS,
        })
    };
    samples.iter().filter_map(row).collect()
}

/// The rows of several figures, each with its name and unit.
pub fn summarise_all<const N: usize>(
    figures: [(&'static str, &'static str); N],
    samples: [Vec<(Route, Vec<Sample>)>; N],
) -> Vec<Row> {
    let rows = |((name, unit), taken): (_, Vec<_>)| {
        summarise(name, &taken).into_iter().map(move |row| row.counting(unit))
    };
    figures.into_iter().zip(samples).flat_map(rows).collect()
}

/// Adds a row `name` to two others: how much more the second takes than the first, in percent.
pub fn with_surcharge(mut rows: Vec<Row>, name: &'static str) -> Result<Vec<Row>> {
    let [without, with] = &rows[..] else { bail!("{name} compares two routes") };
    let added = Sample::of((with.median.figure / without.median.figure - 1.0) * 100.0);
    rows.extend(summarise_all([(name, "percent")], [vec![(with.route, vec![added])]]));
    Ok(rows)
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

pub fn print_heading(rounds: u32) {
    println!("Medians of {rounds} round(s). A ratio above 1 means faster than that bus.\n");
    print_line([
        "workload",
        "route",
        "µs/op",
        "vs dbus-daemon",
        "vs dbus-broker",
        "wake-ups/op",
        "in kernel",
    ]);
}

pub fn print_table(rows: &[Row]) {
    let ratio = |ratio: Option<f64>| ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default();
    println!();
    for row in rows {
        print_line([
            row.workload,
            row.route.name(),
            &format!(
                "{:.1}{}",
                row.median.figure,
                if row.unit == MICROS { String::new() } else { format!(" {}", row.unit) }
            ),
            &ratio(row.vs_dbus_daemon),
            &ratio(row.vs_dbus_broker),
            &row.median.wakeups.map(|wakeups| format!("{wakeups:.3}")).unwrap_or_default(),
            &row.median.kernel_share.map(|share| format!("{:.1}%", share * 100.0)).unwrap_or_default(),
        ]);
    }
}

fn print_line([workload, route, figure, daemon, broker, wakeups, share]: [&str; 7]) {
    let line = format!("{workload:24}{route:12}{figure:>14}{daemon:>16}{broker:>16}{wakeups:>13}{share:>11}");
    println!("{}", line.trim_end());
}

pub fn json(rows: &[Row]) -> Value {
    let mut all = json!({});
    for row in rows {
        all[row.workload][row.route.name()] = json!({
            row.unit: row.median.figure,
            "vs_dbus_daemon": row.vs_dbus_daemon,
            "vs_dbus_broker": row.vs_dbus_broker,
            "wakeups": row.median.wakeups,
            "kernel_share": row.median.kernel_share,
        });
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(figure: &[f64], wakeups: Option<f64>) -> Vec<Sample> {
        figure.iter().map(|&figure| Sample { figure, wakeups, kernel_share: None }).collect()
    }

    #[test]
    fn ratios_compare_medians_so_that_an_outlier_counts_for_nothing() {
        let taken = [
            (Route::DbusDaemon, samples(&[900.0, 80.0, 70.0], None)),
            (Route::DbusBroker, samples(&[50.0, 70.0], None)),
            (Route::Inline, samples(&[20.0], Some(0.5))),
        ];
        let report = json(&summarise("call", &taken));
        let inline = json!({
            "us": 20.0, "vs_dbus_daemon": 4.0, "vs_dbus_broker": 3.0, "wakeups": 0.5, "kernel_share": null
        });
        assert_eq!(report["call"]["busd-inline"], inline);
    }
}
