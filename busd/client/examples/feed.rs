//! A dashboard that looks away while a sensor floods the bus. The sensor is not slowed, and the dashboard learns
//! exactly how much it missed.
//!
//! ```sh
//! cargo xtask run -- cargo run -q -p busway --example feed
//! ```

use busway::feed::{Event, Feed};

const SENSOR: &str = "com.example.Sensor";
const READINGS: u64 = 5000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> zbus::Result<()> {
    let (sensor, dashboard) = (busway::session().await?, busway::session().await?);
    let mut feed = Feed::open(&dashboard, [format!("interface='{SENSOR}',member='Reading'")]).await?;

    for number in 0..READINGS {
        sensor.emit_signal(None::<&str>, "/", SENSOR, "Reading", &number).await?;
        sensor.emit_signal(None::<&str>, "/", SENSOR, "Noise", &number).await?;
    }

    let (mut read, mut lost) = (0, 0);
    while read + lost < READINGS {
        match feed.next().await? {
            Some(Event::Signal(signal)) => {
                assert_eq!(signal.body().deserialize::<u64>()?, read + lost);
                read += 1;
            }
            Some(Event::Lost(count)) => lost += count,
            None => break,
        }
    }
    println!("Of {READINGS} readings the dashboard read {read}, and was told of {lost} more.");
    Ok(())
}
