//! A sensor on another machine, which reports to a bus over TCP whether or not anybody listens. While nobody does,
//! the bus's kernel drops the readings and the daemon sleeps.
//!
//! ```sh
//! sudo busd --config-file=busd/client/examples/sensor.conf --nofork &
//! cargo run -q -p busway --example sensor tcp:host=127.0.0.1,port=7272
//! ```

use std::collections::HashMap;
use std::error::Error;

use zbus::connection::{AuthMechanism, Builder};
use zbus::{Connection, OwnedVariant};

const READINGS: u32 = 1000;

async fn connect(address: &str) -> zbus::Result<Connection> {
    Builder::address(address).auth_mechanism(AuthMechanism::Anonymous).build().await
}

/// The totals that `busdctl status` shows for the framer.
async fn totals(bus: &Connection) -> Result<HashMap<String, u64>, Box<dyn Error>> {
    let (driver, path) = (Some("org.freedesktop.DBus"), "/org/freedesktop/DBus");
    let reply = bus.call_method(driver, path, Some("org.busway.Bus1"), "GetStatus", &()).await?;
    let mut status: HashMap<String, OwnedVariant> = reply.body().deserialize()?;
    Ok(status.remove("Framer").ok_or("this bus has no framer: is it accelerated?")?.try_into()?)
}

async fn report(sensor: &Connection, when: &str) -> Result<(), Box<dyn Error>> {
    let before = totals(sensor).await?["dropped"];
    for reading in 0..READINGS {
        sensor
            .emit_signal(None::<&str>, "/com/example/Sensor", "com.example.Sensor", "Reading", &reading)
            .await?;
    }
    println!(
        "{when}: the kernel dropped {} of {READINGS} readings.",
        totals(sensor).await?["dropped"] - before
    );
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).ok_or("give the bus's tcp: address")?;
    let (sensor, display) = (connect(&address).await?, connect(&address).await?);
    report(&sensor, "Nobody listens").await?;

    let rule = "interface='com.example.Sensor'".try_into()?;
    zbus::fdo::DBusProxy::new(&display).await?.add_match_rule(rule).await?;
    report(&sensor, "A display listens").await
}
