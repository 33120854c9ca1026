//! A sensor on another machine, which reports to a bus over TCP whether or not anybody listens. While nobody does,
//! the bus's kernel drops the readings and the daemon sleeps.
//!
//! ```sh
//! sudo busd --config-file=busd/client/examples/sensor.conf --nofork &
//! cargo run -q -p busway --example sensor tcp:host=127.0.0.1,port=7272
//! ```

use std::collections::HashMap;
use std::error::Error;
use std::future::poll_fn;
use std::num::NonZeroUsize;
use std::pin::pin;

use zbus::connection::{AuthMechanism, Builder};
use zbus::export::futures_core::Stream;
use zbus::{Connection, MessageStream, OwnedVariant};

const READINGS: u32 = 1000;

async fn connect(address: &str) -> zbus::Result<Connection> {
    Builder::address(address).auth_mechanism(AuthMechanism::Anonymous).build().await
}

/// One of the totals that `busdctl status` shows for the framer. A bus without BPF has none, and drops nothing unread.
async fn dropped(bus: &Connection) -> Result<u64, Box<dyn Error>> {
    let (driver, path) = (Some("org.freedesktop.DBus"), "/org/freedesktop/DBus");
    let reply = bus.call_method(driver, path, Some("org.busway.Bus1"), "GetStatus", &()).await?;
    let mut status: HashMap<String, OwnedVariant> = reply.body().deserialize()?;
    let Some(totals) = status.remove("Framer") else { return Ok(0) };
    Ok(HashMap::<String, u64>::try_from(totals)?.get("dropped").copied().unwrap_or(0))
}

async fn report(sensor: &Connection, when: &str) -> Result<(), Box<dyn Error>> {
    let before = dropped(sensor).await?;
    for reading in 0..READINGS {
        sensor
            .emit_signal(None::<&str>, "/com/example/Sensor", "com.example.Sensor", "Reading", &reading)
            .await?;
    }
    println!("{when}: the kernel dropped {} of {READINGS} readings.", dropped(sensor).await? - before);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).ok_or("give the bus's tcp: address")?;
    let (sensor, display) = (connect(&address).await?, connect(&address).await?);
    report(&sensor, "Nobody listens").await?;

    let rule = "type='signal',interface='com.example.Sensor'";
    let mut readings =
        pin!(MessageStream::for_match_rule(rule, &display, NonZeroUsize::new(READINGS as usize)).await?);
    report(&sensor, "A display listens").await?;
    for expected in 0..READINGS {
        let signal = poll_fn(|task| readings.as_mut().poll_next(task)).await.ok_or("the bus has gone")??;
        assert_eq!(signal.body().deserialize::<u32>()?, expected);
    }
    println!("The display got all of them, in order.");
    Ok(())
}
