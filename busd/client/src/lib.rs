//! [zbus] connections on the inline lane of Busway, where the kernel carries a D-Bus message inside its sender's
//! system call.
//!
//! ```no_run
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> zbus::Result<()> {
//!     let connection = busway::session().await?; // in place of zbus::Connection::session()
//!     let names = zbus::fdo::DBusProxy::new(&connection).await?.list_names().await?;
//!     println!("{names:?}");
//!     Ok(())
//! }
//! ```
//!
//! The result is a plain [`zbus::Connection`], descriptors included, and nothing is preloaded. Services start from a
//! [`builder`]. Any other bus, a Busway that is not accelerated or refuses the lane, an address that is not a path,
//! and `BUSWAY_INLINE=off` all give zbus's ordinary connection. [`is_inline`] tells which it is.
//!
//! # Runtimes
//!
//! The lane needs a Tokio runtime of either flavour, with I/O enabled, as zbus itself does.
//! Outside of Tokio the connection is an ordinary one. No function waits inside a system call or starts a thread, and
//! each may be cancelled.

#![warn(missing_docs)]

pub mod builder;
mod connect;
mod driver;
pub mod feed;
mod socket;
pub mod tap;

#[doc(hidden)]
pub use busway_lane as lane;
pub use connect::{connect, is_inline, session, system};
pub use zbus;
