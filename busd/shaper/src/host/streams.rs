//! The streams, and the map of flows that follows from them.

use super::Kernel;
use super::guard::words;
use crate::{Flow, MAX_FLOWS, MAX_STREAMS, MIN_RATE, Protocol, StreamId};
use anyhow::{Context, Result, ensure};
use busway_loader::traffic::Traffic;
use busway_shared::traffic::maps::{Class, FlowKey, HAS_RATE, Setting, Shape};
use busway_shared::traffic::packet::{self, Packet};
use std::collections::BTreeMap;

pub struct Stream {
    pub class: Class,
    pub rate: Option<u64>,
    /// For each interface, what earlier streams have left in this class's counter.
    pub inherited_bytes: Vec<u64>,
    pub flows: Vec<Flow>,
    keys: Vec<(FlowKey, Shape)>,
}

impl Stream {
    pub fn new(class: Class, flows: &[Flow], rate: Option<u64>, inherited_bytes: Vec<u64>) -> Result<Self> {
        let keys = flows.iter().map(key).collect::<Result<_>>()?;
        Ok(Self { class, rate, inherited_bytes, flows: flows.into(), keys })
    }
}

#[derive(Default)]
pub struct Streams {
    pub all: BTreeMap<StreamId, Stream>,
    /// What the kernel has been told.
    published: BTreeMap<FlowKey, u32>,
}

impl Streams {
    /// `counters` reads a class's bytes on each interface.
    pub fn set(
        &mut self,
        id: StreamId,
        flows: &[Flow],
        rate: Option<u64>,
        counters: impl FnOnce(Class) -> Result<Vec<u64>>,
    ) -> Result<()> {
        ensure!(flows.len() <= MAX_FLOWS, "a stream has {} flows; the limit is {MAX_FLOWS}", flows.len());
        let rate = rate.map(|rate| rate.max(MIN_RATE));
        if let Some(stream) = self.all.get_mut(&id) {
            *stream = Stream::new(stream.class, flows, rate, stream.inherited_bytes.clone())?;
            return Ok(());
        }
        let mut classes = (0..=u8::MAX).take(MAX_STREAMS).map(Class::of_stream);
        let class = classes
            .find(|&class| self.all.values().all(|stream| stream.class != class))
            .with_context(|| format!("there are {MAX_STREAMS} streams already, which is the limit"))?;
        self.all.insert(id, Stream::new(class, flows, rate, counters(class)?)?);
        Ok(())
    }

    /// Tells the kernel what has changed.
    pub fn publish(&mut self, traffic: &mut Traffic) -> Result<()> {
        let (mut wanted, mut shapes) = (BTreeMap::new(), 0);
        for stream in self.all.values() {
            let value = u32::from(stream.class.0) | stream.rate.map_or(0, |_| HAS_RATE);
            for &(key, shape) in &stream.keys {
                wanted.entry(key).or_insert(value);
                shapes |= 1 << shape.0;
            }
        }
        // First, so that a full map has room.
        for (key, _) in self.published.extract_if(.., |key, _| !wanted.contains_key(key)) {
            traffic.set_flow(key, None).kernel()?;
        }
        for (key, value) in wanted {
            if self.published.get(&key) != Some(&value) {
                traffic.set_flow(key, Some(value)).kernel()?;
                self.published.insert(key, value);
            }
        }
        traffic.set(Setting::Shapes, shapes).kernel()
    }
}

fn key(flow: &Flow) -> Result<(FlowKey, Shape)> {
    let [local, remote] = [flow.local, flow.remote].map(|end| end.and_then(crate::traffic::specified));
    if let (Some(local), Some(remote)) = (local, remote) {
        ensure!(flow.is_of_one_family(), "no flow has both {local} and {remote}: use one family");
    }
    let fields = [
        (local.is_some(), Shape::LOCAL),
        (remote.is_some(), Shape::REMOTE),
        (flow.local_port != 0, Shape::LOCAL_PORT),
        (flow.remote_port != 0, Shape::REMOTE_PORT),
    ];
    let shape = Shape(fields.into_iter().filter_map(|(is_given, field)| is_given.then_some(field)).sum());
    let sample = Packet {
        source: remote.map(words).unwrap_or_default(),
        destination: local.map(words).unwrap_or_default(),
        source_port: flow.remote_port,
        destination_port: flow.local_port,
        protocol: match flow.protocol {
            Protocol::Tcp => packet::TCP,
            Protocol::Udp => packet::UDP,
        },
        ..Packet::default()
    };
    Ok((shape.key(&sample), shape))
}
