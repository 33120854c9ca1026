//! A connection in one line.

use zbus::{Address, Connection, Error, Result};

use crate::{builder, socket};

/// Connects to the session bus, as [`Connection::session`] does, and on the inline lane if the bus grants it.
///
/// ```no_run
/// # async fn example() -> zbus::Result<()> {
/// let connection = busway::session().await?;
/// connection.emit_signal(None::<&str>, "/", "com.example.Clock", "Tick", &()).await?;
/// # Ok(()) }
/// ```
pub async fn session() -> Result<Connection> {
    builder::session().await.build().await
}

/// Connects to the system bus, as [`Connection::system`] does, and on the inline lane if the bus grants it.
pub async fn system() -> Result<Connection> {
    builder::system().await.build().await
}

/// Connects to the bus at an address, and on the inline lane if that is a path and the bus grants it.
///
/// ```no_run
/// # async fn example() -> zbus::Result<()> {
/// let connection = busway::connect("unix:path=/run/dbus/system_bus_socket").await?;
/// # Ok(()) }
/// ```
pub async fn connect<A>(address: A) -> Result<Connection>
where
    A: TryInto<Address>,
    A::Error: Into<Error>,
{
    builder::address(address).await.build().await
}

/// Whether a connection was granted the inline lane, and is still open. This makes no call to the bus.
///
/// The bus still chooses a lane for each message: the recipient needs the inline lane too.
///
/// ```no_run
/// # async fn example() -> zbus::Result<()> {
/// let connection = busway::system().await?;
/// println!("{}", if busway::is_inline(&connection) { "inline lane" } else { "ordinary connection" });
/// # Ok(()) }
/// ```
pub fn is_inline(connection: &Connection) -> bool {
    !connection.is_closed() && socket::is_known(connection)
}
