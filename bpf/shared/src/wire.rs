//! The inline lane's protocol between a client and the bus.
//!
//! 1. The client connects to the bus's socket path plus [`SUFFIX`] and writes [`GREETING`].
//! 2. The bus answers [`GREETING`] with one descriptor, the *lane socket*, or closes the connection.
//! 3. The client writes [`ACKNOWLEDGEMENT`]. An ordinary D-Bus conversation follows, from its NUL byte on.
//!
//! From then on everything that the bus sends, its authentication replies included, arrives on the lane
//! socket. The client may write anything to the unix socket. Once it knows its unique name it may instead
//! offer a message to the router: one write to the lane socket, with `MSG_NOSIGNAL`, of the whole message with
//! its true SENDER, followed by a [`trailer`]. A count equal to the message's length means done. After any
//! other result nobody has seen the message, and the client writes it to the unix socket.
//!
//! Descriptors for the client go ahead on the unix socket, one [`DESCRIPTORS`] byte for each message that has
//! some. The same byte precedes that message on the lane socket.

/// Added to the path of the bus's socket to name the listener that hands out lanes.
pub const SUFFIX: &str = ".inline";

/// The most descriptors that Linux passes with one write (`SCM_MAX_FD`).
pub const MAX_DESCRIPTORS: usize = 253;

/// The version of this protocol.
pub const VERSION: u8 = 1;

/// The oldest version that the bus serves. A running program keeps its library through an upgrade of the bus.
pub const OLDEST_VERSION: u8 = 1;

/// Opens the hand-over, in both directions. The bus answers in the client's version.
pub const GREETING: [u8; 8] = greeting(VERSION);

pub const fn greeting(version: u8) -> [u8; 8] {
    [b'B', b'U', b'S', b'W', b'A', b'Y', 0, version]
}

/// The version of a client's greeting, if the bus serves it.
pub fn version_of(bytes: &[u8]) -> Option<u8> {
    (OLDEST_VERSION..=VERSION).find(|&version| greeting(version) == bytes)
}

/// Tells the bus that the lane socket arrived: a security module may strip it on the way.
pub const ACKNOWLEDGEMENT: u8 = b'!';

/// Stands for the descriptors of the next message. No message begins with this byte.
pub const DESCRIPTORS: u8 = 0xff;

/// The length of a [`trailer`].
pub const TRAILER_LEN: usize = 16;

/// The most that one write to a lane socket may hold, trailer included. The kernel may cut a longer write in
/// two, and run the router on each part.
pub const MAX_WRITE: usize = 32 * 1024;

/// What follows a message on the lane socket. `turn` counts the bytes that the client has written to its unix
/// socket after the acknowledgement. The second half is the router's to write.
pub fn trailer(turn: u64) -> [u8; TRAILER_LEN] {
    u128::from(turn).to_le_bytes()
}
