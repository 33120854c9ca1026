//! zbus's [`Builder`] for a connection on the inline lane, for services and for other settings.
//!
//! ```no_run
//! struct Greeter;
//!
//! #[zbus::interface(name = "com.example.Greeter")]
//! impl Greeter {
//!     fn greet(&self, name: &str) -> String {
//!         format!("Hello, {name}")
//!     }
//! }
//!
//! # async fn serve() -> zbus::Result<()> {
//! let builder = busway::builder::session().await;
//! let connection = builder.name("com.example.Greeter").serve_at("/", Greeter).build().await?;
//! # Ok(()) }
//! ```
//!
//! These functions ask for the lane at once, so build soon: a bus drops a client that does not authenticate within
//! its `auth_timeout`. As with zbus's own, errors come from [`Builder::build`].

use std::os::unix::ffi::OsStrExt;

use zbus::address::transport::{Transport, UnixSocket};
use zbus::connection::Builder;
use zbus::{Address, Error, Result};

use crate::socket::LaneSocket;

/// A builder for the session bus, found as by [`Builder::session`].
pub async fn session<'a>() -> Builder<'a> {
    prepare(Address::session()).await
}

/// A builder for the system bus, found as by [`Builder::system`].
pub async fn system<'a>() -> Builder<'a> {
    prepare(Address::system()).await
}

/// A builder for the bus at an address, such as `"unix:path=/run/dbus/system_bus_socket"`.
pub async fn address<'a, A>(address: A) -> Builder<'a>
where
    A: TryInto<Address>,
    A::Error: Into<Error>,
{
    let parsed = address.try_into().map_err(Into::into);
    prepare(parsed).await
}

async fn prepare<'a>(address: Result<Address>) -> Builder<'a> {
    if let Ok(address) = &address
        && let Transport::Unix(unix) = address.transport()
        && let UnixSocket::File(path) = unix.path()
        && std::env::var_os("BUSWAY_INLINE").is_none_or(|setting| setting != "off")
        && let Some(socket) = LaneSocket::connect(path.as_os_str().as_bytes(), address.guid()).await
    {
        return Builder::socket(socket);
    }
    Builder::address(Parsed(address))
}

/// Lets a builder keep the error of an address that was parsed before.
struct Parsed(Result<Address>);

impl TryFrom<Parsed> for Address {
    type Error = Error;

    fn try_from(parsed: Parsed) -> Result<Self> {
        parsed.0
    }
}
