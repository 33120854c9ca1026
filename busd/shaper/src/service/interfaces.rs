//! The two interfaces, as docs/shaping.md defines them. `spawn = false` keeps calls in their order.

use super::Service;
use super::arguments::{self, End};
use super::status::Dictionary;
use super::streams::{Latest, Wanted};
use crate::control::Policy;
use crate::{Flow, MIN_RATE, Programs, Protocol};
use std::sync::Arc;
use zbus::fdo::{Error, Result};
use zbus::message::Header;
use zbus::object_server::SignalEmitter;

/// The name of a client's one stream on `org.tcmmd`.
const UNNAMED: &str = "";

impl Service {
    async fn set(&self, header: &Header<'_>, name: &str, wanted: impl FnOnce(bool) -> Wanted) -> Result<()> {
        let caller = self.caller(header).await?;
        self.streams.lock().await.set(caller, name, wanted(caller.is_root())).await?;
        self.changed.notify_one();
        Ok(())
    }

    /// Returns whether there was such a stream.
    async fn remove(&self, header: &Header<'_>, name: &str) -> bool {
        let client = header.sender().map_or("", |sender| sender.as_str());
        self.streams.lock().await.remove(client, name).await
    }
}

pub struct ManagedConnections(pub(super) Arc<Service>);

fn tcmmd_flow(src_ip: &str, src_port: u32, dst_ip: &str, dst_port: u32) -> Result<Flow> {
    let local = End { address: ("src_ip", src_ip), port: ("src_port", src_port) };
    arguments::flow(Protocol::Tcp, local, End { address: ("dst_ip", dst_ip), port: ("dst_port", dst_port) })
}

#[allow(clippy::too_many_arguments, reason = "they are those of the methods on the bus")]
#[zbus::interface(name = "org.tcmmd.ManagedConnections", spawn = false)]
impl ManagedConnections {
    async fn set_policy(
        &self,
        #[zbus(header)] header: Header<'_>,
        #[zbus(signal_emitter)] emitter: SignalEmitter<'_>,
        src_ip: &str,
        src_port: u32,
        dst_ip: &str,
        dst_port: u32,
        bitrate: u32,
        buffer_fill: f64,
    ) -> Result<()> {
        let flow = tcmmd_flow(src_ip, src_port, dst_ip, dst_port)?;
        let fill = Some(arguments::fill(buffer_fill)?);
        let policy = Policy::Adaptive { bitrate: arguments::bitrate(bitrate.into())?, fill };
        self.0.set(&header, UNNAMED, |_| Wanted { flow, policy, rate: None }).await?;
        let before =
            std::mem::replace(&mut self.0.streams.lock().await.latest, Latest { bitrate, buffer_fill });
        if before.bitrate != bitrate {
            self.bitrate_changed(&emitter).await?;
        }
        if before.buffer_fill != buffer_fill {
            self.buffer_fill_changed(&emitter).await?;
        }
        Ok(())
    }

    async fn set_fixed_policy(
        &self,
        #[zbus(header)] header: Header<'_>,
        src_ip: &str,
        src_port: u32,
        dst_ip: &str,
        dst_port: u32,
        stream_rate: u32,
        background_rate: u32,
    ) -> Result<()> {
        let flow = tcmmd_flow(src_ip, src_port, dst_ip, dst_port)?;
        // tcmmd itself writes the highest number for no limit.
        let rate = (!matches!(stream_rate, 0 | u32::MAX)).then(|| u64::from(stream_rate).max(MIN_RATE));
        let policy = |is_trusted| Policy::Fixed { background: background_rate.into(), is_trusted };
        self.0.set(&header, UNNAMED, |is_root| Wanted { flow, policy: policy(is_root), rate }).await
    }

    async fn unset_policy(&self, #[zbus(header)] header: Header<'_>) {
        self.0.remove(&header, UNNAMED).await;
    }

    #[zbus(property, name = "bitrate")]
    async fn bitrate(&self) -> u32 {
        self.0.streams.lock().await.latest.bitrate
    }

    #[zbus(property, name = "buffer_fill")]
    async fn buffer_fill(&self) -> f64 {
        self.0.streams.lock().await.latest.buffer_fill
    }
}

pub struct Shaper1(pub(super) Arc<Service>);

#[allow(clippy::too_many_arguments, reason = "they are those of the methods on the bus")]
#[zbus::interface(name = "org.busway.Shaper1", spawn = false)]
impl Shaper1 {
    async fn set_stream(
        &self,
        #[zbus(header)] header: Header<'_>,
        name: &str,
        protocol: &str,
        local_address: &str,
        local_port: u16,
        remote_address: &str,
        remote_port: u16,
        bitrate: u64,
        buffer_fill: f64,
    ) -> Result<()> {
        let flow = arguments::flow(
            arguments::protocol(protocol)?,
            End { address: ("local_address", local_address), port: ("local_port", local_port.into()) },
            End { address: ("remote_address", remote_address), port: ("remote_port", remote_port.into()) },
        )?;
        let fill = (buffer_fill != -1.0).then(|| arguments::fill(buffer_fill)).transpose()?;
        let policy = Policy::Adaptive { bitrate: arguments::bitrate(bitrate)?, fill };
        self.0.set(&header, arguments::name(name)?, |_| Wanted { flow, policy, rate: None }).await
    }

    async fn remove_stream(&self, #[zbus(header)] header: Header<'_>, name: &str) -> Result<()> {
        if !self.0.remove(&header, arguments::name(name)?).await {
            return Err(Error::InvalidArgs(format!("This connection has no stream named {name:?}")));
        }
        Ok(())
    }

    async fn get_status(&self, #[zbus(header)] header: Header<'_>) -> Result<Dictionary> {
        let caller = self.0.caller(&header).await?;
        let report = self.0.handle.report().await?;
        Ok(super::status::describe(&*self.0.streams.lock().await, &report, caller))
    }

    #[zbus(out_args("programs", "maps"))]
    async fn get_programs(&self, #[zbus(header)] header: Header<'_>) -> Result<(Vec<Program>, Vec<Map>)> {
        if !self.0.caller(&header).await?.sees_all() {
            return Err(Error::AccessDenied("Only root and the bus's own user may list the programs".into()));
        }
        let programs: Programs = self.0.handle.programs().await?;
        Ok(programs)
    }
}

// zbus makes two results of a tuple only if it is written out.
type Program = (String, u32, String, String);
type Map = (String, u32, String, i64, u32, u64);
