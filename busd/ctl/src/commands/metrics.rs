//! `busdctl metrics`: Busway's counters, and a sample of the traffic on any bus, as Prometheus text.
//!
//! A figure that is not known has no series.

mod family;
mod traffic;

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use busway_capture::Tally;
use heck::ToSnakeCase;
use zbus::{Connection, OwnedVariant};

use self::family::{Family, Kind};
use crate::bus::{BUSWAY, Bus, ask_busway};
use crate::output;
use crate::watch::{self, Limits, Selection, Watch};

const SAMPLE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(mut_arg("duration", |duration| {
    duration.help("Sample the traffic for this long. 0 gives only Busway's counters [default: 1s]")
}))]
pub struct Metrics {
    #[command(flatten)]
    selection: Selection,
}

impl Metrics {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let Selection { rules, limits } = self.selection;
        let duration = limits.duration.or(limits.limit_messages.is_none().then_some(SAMPLE));
        let mut families = bus.with_connection(async |connection| {
            // These come first: a monitor takes the bus off the inline lane, and the bus may end the sample.
            let mut families = counters(connection).await?;
            if duration != Some(Duration::ZERO) {
                let limits = Limits { duration, ..limits };
                let mut watch = Watch::open(bus, connection, &rules, watch::HEADERS, &limits).await?;
                let mut tally = Tally::default();
                while watch.next_batch(|record| Ok(_ = tally.add(&record))).await? {}
                watch.warn_of_losses();
                families.extend(traffic::families(&tally, &watch));
            }
            Ok(families)
        })?;
        families.retain(|family| !family.is_empty());
        output::print(&if output::wants_json() {
            output::json(&families)?
        } else {
            family::text(&families)?
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn counters(connection: &Connection) -> Result<Vec<Family>> {
    let status = ask_busway::<BTreeMap<String, OwnedVariant>>(connection, BUSWAY, "GetStatus", &());
    let status = status.await.map_err(|error| anyhow!("cannot get the bus's status: {error}"))?;
    Ok(status.into_iter().flatten().filter_map(|(key, value)| of_status(&key, value)).collect())
}

/// Goes by the value's type, so that what a later bus adds is shown too.
fn of_status(key: &str, value: OwnedVariant) -> Option<Family> {
    if !key.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return None;
    }
    // Any other group holds both levels and totals, and the bus does not tell which is which.
    let is_total = key.ends_with("Messages") || key == "Declines";
    let (kind, suffix) = if is_total { (Kind::Counter, "_total") } else { (Kind::Gauge, "") };
    let name = format!("busway_{}{suffix}", key.to_snake_case());
    let family = Family::new(&name, kind, &format!("{key} in the bus's GetStatus."));
    let number = u64::try_from(&value).or_else(|_| u32::try_from(&value).map(Into::into));
    if let Ok(number) = number.or_else(|_| bool::try_from(&value).map(Into::into)) {
        return Some(family.of(Some(number as f64)));
    }
    let label = if key == "Declines" { "reason" } else { "key" };
    let group: BTreeMap<_, _> = HashMap::<String, u64>::try_from(value).ok()?.into_iter().collect();
    Some(family.with(group.into_iter().map(|(name, count)| (vec![(label, name)], Some(count)))))
}

#[cfg(test)]
mod tests {
    use zbus::Variant;

    use super::*;

    #[test]
    fn a_later_buss_figures_are_shown_and_its_texts_are_not() {
        let status = [
            ("NewPools", Variant::from(HashMap::from([("in \"use\"", 3_u64)]))),
            ("PooledMessages", 7_u64.into()),
            ("Cause", "text".into()),
            ("No name", 1_u32.into()),
        ];
        let families =
            status.into_iter().filter_map(|(key, value)| of_status(key, value.try_into().unwrap()));
        let text = family::text(&families.collect::<Vec<_>>()).unwrap();
        let series: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(series, [r#"busway_new_pools{key="in \"use\""} 3"#, "busway_pooled_messages_total 7"]);
    }
}
