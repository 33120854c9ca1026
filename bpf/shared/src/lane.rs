//! The state that the router and the daemon share, and the protocol that keeps their deliveries in order.

mod atomic;
mod cell;
mod decline;
mod flight;
mod journal;
pub mod maps;
mod multicast;
mod pool;
mod search;
mod set;
mod slot;
mod window;

pub use atomic::{Atomic, Word};
pub use cell::{Cell, LANES, LaneId, NAME_WORDS};
pub use decline::Decline;
pub use flight::{Departure, Duty, Flight, Generation, Ticket};
pub use journal::{Counter, Hits, Journal, MAX_MATCHES, MEMBER_LEN, Matched};
pub use multicast::{FLOOD, Fanout, Pace, Reach, Recipients, Switches, Token};
pub use pool::{Choice, Members};
pub use set::LaneSet;
pub use slot::SLOTS;
pub use window::{PINNED_PER_MESSAGE, blocks_of};
