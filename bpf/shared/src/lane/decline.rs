//! Why the router leaves a message to the daemon.

/// A reason to decline. The names are part of the bus's status, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Decline {
    /// The write is not one whole message of a size that the lane takes, with its trailer.
    Frame,
    Invalid,
    /// Validating or matching it takes too many steps.
    Budget,
    /// SENDER is missing or false.
    Sender,
    UnknownField,
    Descriptors,
    /// An unknown type, a call or signal with REPLY_SERIAL, or no destination on what is not a signal.
    Unusual,
    /// Another write of the same socket is under way.
    Busy,
    /// The daemon has yet to deal with what the sender wrote before.
    Turn,
    /// The names or rules are changing, or the kernel does not hold all that apply.
    Tables,
    /// The recipient does not exist, or has no lane.
    Destination,
    ToSelf,
    /// A broadcast has more recipients than the router serves.
    Recipients,
    Held,
    /// The recipient has too much to read.
    Window,
    /// A call finds no free reply slot, or a reply no slot that awaits it.
    ReplySlot,
    /// A client has changed its socket into something that cannot take part.
    Socket,
    /// The kernel could not make the message contiguous.
    Memory,
    /// The daemon has not published that policy allows it.
    Policy,
    /// A monitor or an eavesdropper must see it.
    Monitor,
    /// A multicast is under way: to this recipient, or at all if this is one too.
    Multicast,
    /// Most recipients of a multicast are behind with their reading, or keep taking its sender's CPU.
    Flood,
}

const _: () = assert!(Decline::ALL.len() <= Decline::COUNTERS);

impl Decline {
    /// The length of an array with a place for each reason.
    pub const COUNTERS: usize = 32;

    /// Every reason with its name, in the order of the counters.
    pub const ALL: [(Self, &'static str); 22] = [
        (Self::Frame, "frame"),
        (Self::Invalid, "invalid"),
        (Self::Budget, "budget"),
        (Self::Sender, "sender"),
        (Self::UnknownField, "unknown-field"),
        (Self::Descriptors, "descriptors"),
        (Self::Unusual, "unusual"),
        (Self::Busy, "busy"),
        (Self::Turn, "turn"),
        (Self::Tables, "tables"),
        (Self::Destination, "destination"),
        (Self::ToSelf, "self"),
        (Self::Recipients, "recipients"),
        (Self::Held, "held"),
        (Self::Window, "window"),
        (Self::ReplySlot, "reply-slot"),
        (Self::Socket, "socket"),
        (Self::Memory, "memory"),
        (Self::Policy, "policy"),
        (Self::Monitor, "monitor"),
        (Self::Multicast, "multicast"),
        (Self::Flood, "flood"),
    ];

    /// Declines for this reason unless `holds`.
    #[inline(always)]
    pub fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}
