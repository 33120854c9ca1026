//! The replay's own connection, which asks the bus about itself and stands in for nobody.

use anyhow::{Context, Result, bail, ensure};
use busway_capture::BUS;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use zbus::connection::Builder;
use zbus::{Connection, DeserializeDict, DynamicType, Type};

use crate::{BUS_PATH, TIMEOUT, is_unique};

pub struct Probe {
    connection: Connection,
    runtime: Runtime,
}

/// What a replay needs of Busway's status.
#[derive(DeserializeDict, Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
pub struct Status {
    pub cause: Option<String>,
    pub kernel_messages: u64,
    pub relayed_messages: u64,
}

impl Probe {
    pub fn connect(address: &str) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let attempt = async {
            let connection = Builder::address(address).method_timeout(TIMEOUT).build();
            anyhow::Ok(tokio::time::timeout(TIMEOUT, connection).await??)
        };
        let connection = runtime.block_on(attempt).with_context(|| format!("cannot connect to {address}"))?;
        Ok(Self { connection, runtime })
    }

    /// Fails unless a replayed call can reach nothing but a stand-in.
    pub fn ensure_private(&self) -> Result<()> {
        const ADVICE: &str = "replayed calls would be real, so use a bus that exists only for the replay";
        let (bus, own) = (self.process_of(BUS), self.connection.unique_name().map(|name| name.as_str()));
        for name in self.names("ListNames")? {
            // dbus-broker's launcher is a peer of its own bus.
            let is_launcher = || is_unique(&name) && bus.is_some() && self.process_of(&name) == bus;
            let is_harmless = Some(name.as_str()) == own || is_launcher() || !self.has_owner(&name)?;
            ensure!(is_harmless, "the bus is in use by {name}; {ADVICE}");
        }
        let services = self.names("ListActivatableNames")?;
        services.first().map_or(Ok(()), |name| bail!("the bus can start the service {name}; {ADVICE}"))
    }

    /// To the stand-ins, a bus that dies looks like one that disconnects them.
    pub fn ensure_alive(&self) -> Result<()> {
        self.has_owner(BUS).map(drop).context("the bus has gone")
    }

    pub fn process_of(&self, name: &str) -> Option<i32> {
        self.ask::<u32>(BUS, "GetConnectionUnixProcessID", &name).ok()?.try_into().ok()
    }

    pub fn has_owner(&self, name: &str) -> Result<bool> {
        self.ask(BUS, "NameHasOwner", &name)
    }

    /// Nothing, unless the bus is Busway.
    pub fn status(&self) -> Option<Status> {
        self.ask("org.busway.Bus1", "GetStatus", &()).ok()
    }

    /// Without the bus's own.
    fn names(&self, method: &str) -> Result<Vec<String>> {
        Ok(self.ask::<Vec<String>>(BUS, method, &())?.into_iter().filter(|name| name != BUS).collect())
    }

    fn ask<T: DeserializeOwned + Type>(
        &self,
        interface: &str,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<T> {
        let call = self.connection.call_method(Some(BUS), BUS_PATH, Some(interface), method, arguments);
        let answer = self.runtime.block_on(call).and_then(|reply| reply.body().deserialize());
        answer.with_context(|| format!("cannot call the bus's {method}"))
    }
}
