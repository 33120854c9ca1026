//! A metric with its series, in the shape of its JSON, and its way to Prometheus's encoder.

use std::collections::BTreeMap;

use anyhow::Result;
use busway_capture::Histogram;
use prometheus::{TextEncoder, proto};
use serde::Serialize;

use crate::output;

pub type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Serialize)]
pub struct Family {
    name: String,
    #[serde(rename = "type")]
    kind: Kind,
    help: String,
    series: Vec<Series>,
}

#[derive(Default, Serialize)]
struct Series {
    labels: BTreeMap<&'static str, String>,
    /// A histogram's is its sum.
    value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    /// Each upper bound, and how many values were no greater.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    buckets: Vec<(u64, u64)>,
}

impl Family {
    pub fn new(name: &str, kind: Kind, help: &str) -> Self {
        Self { name: name.into(), kind, help: help.into(), series: Vec::new() }
    }

    /// With one series that has no labels, if its value is known.
    pub fn of(mut self, value: Option<f64>) -> Self {
        self.series.extend(value.map(|value| Series { value, ..Series::default() }));
        self
    }

    /// With those of the series whose values are known.
    pub fn with(mut self, series: impl Iterator<Item = (Labels, Option<u64>)>) -> Self {
        self.series.extend(series.filter_map(|(labels, value)| {
            Some(Series { labels: labels.into_iter().collect(), value: value? as f64, ..Series::default() })
        }));
        self
    }

    /// The `bounds` are the same in every sample, so that samples can be added up. Each is 0 or a power of two.
    pub fn histogram(mut self, values: &Histogram, sum: u64, bounds: impl Iterator<Item = u64>) -> Self {
        let buckets = values.buckets();
        let up_to =
            |bound| buckets.iter().filter(|bucket| bucket.to <= bound).map(|bucket| bucket.count).sum();
        let buckets = bounds.map(|bound| (bound, up_to(bound))).collect();
        self.series.push(Series {
            value: sum as f64,
            count: Some(values.count()),
            buckets,
            ..Series::default()
        });
        self
    }

    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    fn encode(&self) -> proto::MetricFamily {
        let mut family = proto::MetricFamily::default();
        family.set_name(self.name.clone());
        family.set_help(self.help.clone());
        family.set_field_type(match self.kind {
            Kind::Counter => proto::MetricType::COUNTER,
            Kind::Gauge => proto::MetricType::GAUGE,
            Kind::Histogram => proto::MetricType::HISTOGRAM,
        });
        family.set_metric(self.series.iter().map(|series| series.encode(self.kind)).collect());
        family
    }
}

impl Series {
    fn encode(&self, kind: Kind) -> proto::Metric {
        let label = |(name, value): (&&str, &String)| {
            built(|pair: &mut proto::LabelPair| {
                pair.set_name((*name).into());
                pair.set_value(output::printable(value));
            })
        };
        let bucket = |&(bound, count): &(u64, u64)| {
            built(|bucket: &mut proto::Bucket| {
                bucket.set_upper_bound(bound as f64);
                bucket.set_cumulative_count(count);
            })
        };
        let mut metric = proto::Metric::from_label(self.labels.iter().map(label).collect());
        match kind {
            Kind::Counter => metric.set_counter(built(|it: &mut proto::Counter| it.set_value(self.value))),
            Kind::Gauge => metric.set_gauge(built(|it: &mut proto::Gauge| it.set_value(self.value))),
            Kind::Histogram => metric.set_histogram(built(|it: &mut proto::Histogram| {
                it.set_sample_sum(self.value);
                it.set_sample_count(self.count.unwrap_or(0));
                it.set_bucket(self.buckets.iter().map(bucket).collect());
            })),
        }
        metric
    }
}

/// The encoder's types have only setters.
fn built<T: Default>(set: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    set(&mut value);
    value
}

pub fn text(families: &[Family]) -> Result<String> {
    Ok(TextEncoder::new().encode_to_string(&families.iter().map(Family::encode).collect::<Vec<_>>())?)
}
