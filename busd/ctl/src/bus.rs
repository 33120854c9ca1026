//! Which bus a command is about, and the connection to it. No wait for a bus is endless.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zbus::connection::Builder;
use zbus::names::{BusName, OwnedBusName};
use zbus::{Address, Connection, DynamicType, Message, Type, fdo};

/// The bus's own name, which is also that of its main interface.
pub const DRIVER: &str = busway_capture::BUS;
pub const DRIVER_PATH: &str = "/org/freedesktop/DBus";

pub const BUSWAY: &str = "org.busway.Bus1";
pub const SHAPER: &str = "org.busway.Shaper1";
pub const SHAPER_PATH: &str = "/org/busway/Shaper1";

pub const SESSION_VARIABLE: &str = "DBUS_SESSION_BUS_ADDRESS";
const SYSTEM_VARIABLE: &str = "DBUS_SYSTEM_BUS_ADDRESS";

/// The customary time-out of a D-Bus call.
pub const TIMEOUT: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
#[command(next_help_heading = "Bus (default: $DBUS_SESSION_BUS_ADDRESS if set, else the system bus)")]
pub struct Bus {
    /// Use the bus at this D-Bus address, such as unix:path=/run/bus
    #[arg(long, global = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub address: Option<String>,
    /// Use the system bus
    #[arg(long, global = true)]
    system: bool,
    /// Use this user's session bus
    #[arg(long, global = true)]
    pub user: bool,
}

impl Bus {
    /// Refuses a choice of two buses. clap misses a conflict between options on either side of a command.
    pub fn check(&self) -> Result<()> {
        let chosen = [self.address.is_some(), self.system, self.user].into_iter().filter(|&given| given);
        ensure!(chosen.count() <= 1, "give only one of --address, --system and --user");
        Ok(())
    }

    /// Connects, and runs `work` on the connection.
    pub fn with_connection<T>(&self, work: impl AsyncFnOnce(&Connection) -> Result<T>) -> Result<T> {
        let addresses = self.addresses(|name| env::var(name).ok())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime
            .context("cannot start the event loop")?
            .block_on(async { work(&connect(&addresses).await?).await })
    }

    /// One more connection, from within [`Self::with_connection`].
    pub async fn connect(&self) -> Result<Connection> {
        connect(&self.addresses(|name| env::var(name).ok())?).await
    }

    /// What `dial` makes of the first of the bus's addresses that works, for a connection without zbus.
    pub async fn reach<T>(&self, dial: impl AsyncFn(&Address) -> Result<T>) -> Result<T> {
        let addresses = self.addresses(|name| env::var(name).ok())?;
        let mut reached = Err(anyhow!("there is no address"));
        for address in addresses.split_terminator(';').filter_map(|address| address.parse().ok()) {
            reached =
                tokio::time::timeout(TIMEOUT, dial(&address)).await.unwrap_or_else(|late| Err(late.into()));
            if reached.is_ok() {
                break;
            }
        }
        reached.with_context(|| format!("cannot connect to {addresses}"))
    }

    /// The chosen bus's addresses, separated by semicolons.
    fn addresses(&self, variable: impl Fn(&str) -> Option<String>) -> Result<String> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        Ok(match (&self.address, variable(SESSION_VARIABLE)) {
            (Some(address), _) => address.clone(),
            (None, Some(address)) if !self.system => address,
            (None, None) if self.user => Address::session()
                .map_err(|error| anyhow!("cannot find the session bus: {error}; set {SESSION_VARIABLE}"))?
                .to_string(),
            _ => variable(SYSTEM_VARIABLE)
                .unwrap_or_else(|| "unix:path=/var/run/dbus/system_bus_socket".to_owned()),
        })
    }
}

/// Connects to the first of `addresses` that works.
async fn connect(addresses: &str) -> Result<Connection> {
    let mut failures = Vec::new();
    for address in addresses.split_terminator(';') {
        let attempt = Builder::address(address).method_timeout(TIMEOUT).build();
        let cause = match tokio::time::timeout(TIMEOUT, attempt).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(zbus::Error::Connection(cause, _))) => cause.to_string(),
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => format!("no answer within {} seconds", TIMEOUT.as_secs()),
        };
        failures.push(format!("{address}: {cause}"));
    }
    bail!(
        "cannot connect to {}; check that the bus is running, \
         or choose another with --address, --user or --system",
        failures.join(", nor to ")
    )
}

/// Calls a method of the bus itself, without arguments.
pub async fn call_driver(connection: &Connection, interface: &str, method: &str) -> zbus::Result<Message> {
    connection.call_method(Some(DRIVER), DRIVER_PATH, Some(interface), method, &()).await
}

/// Calls a method of the bus itself, and reads its reply.
pub async fn ask_driver<T: DeserializeOwned + Type>(
    connection: &Connection,
    interface: &str,
    method: &str,
    arguments: &(impl Serialize + DynamicType),
) -> zbus::Result<T> {
    connection
        .call_method(Some(DRIVER), DRIVER_PATH, Some(interface), method, arguments)
        .await?
        .body()
        .deserialize()
}

/// As [`ask_driver`], for an interface of Busway's own: `None` if the bus does not have it.
pub async fn ask_busway<T: DeserializeOwned + Type>(
    connection: &Connection,
    interface: &str,
    method: &str,
    arguments: &(impl Serialize + DynamicType),
) -> zbus::Result<Option<T>> {
    let error = match ask_driver(connection, interface, method, arguments).await {
        Ok(reply) => return Ok(Some(reply)),
        Err(error) => error,
    };
    match standard(&error) {
        Some(fdo::Error::UnknownInterface(_) | fdo::Error::UnknownMethod(_)) => Ok(None),
        // The stock policy of a system bus denies calls to interfaces that it has not heard of.
        Some(fdo::Error::AccessDenied(_)) => {
            let reply = call_driver(connection, "org.freedesktop.DBus.Introspectable", "Introspect").await?;
            if reply.body().deserialize::<&str>()?.contains(interface) { Err(error) } else { Ok(None) }
        }
        _ => Err(error),
    }
}

/// Checks a name on the command line.
pub fn bus_name(text: &str) -> Result<OwnedBusName, &'static str> {
    BusName::try_from(text).map(Into::into).map_err(|_| "give a bus name, such as org.example.Name or :1.7")
}

/// The error, if it is one that the specification names.
pub fn standard(error: &zbus::Error) -> Option<&fdo::Error> {
    if let zbus::Error::FDO(error) = error { Some(error) } else { None }
}

pub fn is_denial(error: &zbus::Error) -> bool {
    matches!(standard(error), Some(fdo::Error::AccessDenied(_)))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Arguments;

    fn chosen(options: &[&str], session: Option<&str>) -> String {
        let arguments = Arguments::parse_from([&["busdctl", "status"], options].concat());
        let variable =
            |name: &str| if name == SESSION_VARIABLE { session } else { Some("system") }.map(String::from);
        arguments.bus.addresses(variable).unwrap()
    }

    #[test]
    fn the_default_is_the_session_bus_if_the_environment_names_one() {
        assert_eq!(chosen(&[], Some("session")), "session");
        assert_eq!(chosen(&[], Some("")), "system");
        assert_eq!(chosen(&[], None), "system");
    }

    #[test]
    fn an_option_overrides_the_default() {
        assert_eq!(chosen(&["--address", "mine"], Some("session")), "mine");
        assert_eq!(chosen(&["--system"], Some("session")), "system");
        assert_eq!(chosen(&["--user"], Some("session")), "session");
    }
}
