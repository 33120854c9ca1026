//! Proof that this kernel's strparser does what the framer relies on. It leaves the maps as it found them.

use super::{Framer, Remainder, Tenancy};
use crate::self_test::{expect, signal, within};
use crate::{Network, Pair};
use busway_shared::lane::Atomic;
use busway_shared::lane::maps::Control;
use busway_shared::mailbox::{Aside, CAPACITY, Mailbox};
use rustix::net::{RecvFlags, SendFlags, Shutdown, sockopt};
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

/// How long the kernel's thread may take. A failure must leave the router time to be ready before the bus gives up.
const PATIENCE: Duration = Duration::from_secs(2);

pub fn run(framer: &mut Framer, control: &Control, network: &Network) -> io::Result<()> {
    let Pair { near, far } = network.pair()?;
    sockopt::set_tcp_nodelay(&far, true)?;
    let send = |parts: &[&[u8]]| rustix::net::send(&far, &parts.concat(), SendFlags::NOSIGNAL);
    let enter = |framer: &mut Framer| {
        framer.enter(near.as_fd(), 1).ok_or_else(|| io::Error::other("a socket cannot enter the map"))
    };
    let (wanted, unwanted) = (signal(b'0', true), signal(b'0', false));
    let mut buffer = vec![0; size_of::<Mailbox>()];
    control.max_message.store(u64::MAX);

    send(&[&unwanted, &wanted, &wanted[..7]])?;
    let tenancy = enter(framer)?;
    expect(passes(framer, &tenancy, &wanted), "what was queued beforehand was not framed")?;
    expect(framer.mailbox(&tenancy).dropped.load() == 1, "an unwanted signal was not dropped")?;
    // A kernel that miscounts what was freed takes a short segment for one that has been read.
    for part in [&wanted[7..8], &wanted[8..]] {
        send(&[part])?;
    }
    expect(passes(framer, &tenancy, &wanted), "a message in three segments was not framed")?;

    let long = [&wanted[..4], &u32::try_from(CAPACITY).unwrap_or(0).to_le_bytes(), &wanted[8..]].concat();
    send(&[&wanted, &long])?;
    let mailbox = framer.mailbox(&tenancy);
    expect(within(PATIENCE, || mailbox.aside() == Some(Aside::NoRoom)), "the parser did not step aside")?;
    framer.leave(&tenancy, near.as_fd());
    expect(framer.mailbox(&tenancy).everything(&mut buffer) == Some(&wanted), "the mailbox is damaged")?;
    let (count, _) = rustix::net::recv(&near, &mut buffer[..], RecvFlags::DONTWAIT)?;
    expect(buffer[..count] == long, "what the parser left in the socket is damaged")?;
    forget(framer, tenancy, &near);

    let tenancy = enter(framer)?;
    send(&[&wanted])?;
    expect(passes(framer, &tenancy, &wanted), "a socket cannot enter the map again")?;
    send(&[&long])?;
    rustix::net::shutdown(&far, Shutdown::Write)?;
    expect(
        within(PATIENCE, || framer.mailbox(&tenancy).aside().is_some()),
        "the parser did not step aside again",
    )?;
    expect(Framer::remainder(near.as_fd()) != Remainder::Nothing, "the end of a stream overtakes its bytes")?;
    forget(framer, tenancy, &near);
    Ok(())
}

/// Whether the bell rings for exactly this message.
fn passes(framer: &mut Framer, tenancy: &Tenancy, message: &[u8]) -> bool {
    let has_rung = within(PATIENCE, || framer.rung() == Some(tenancy.number));
    let mailbox = framer.mailbox(tenancy);
    let is_there = mailbox.messages(&mut vec![0; size_of::<Mailbox>()]) == message;
    mailbox.dealt_with(message.len());
    has_rung && is_there
}

fn forget(framer: &mut Framer, tenancy: Tenancy, socket: impl AsFd) {
    while framer.rung().is_some() {}
    framer.mailbox(&tenancy).framed.store(0);
    framer.mailbox(&tenancy).dropped.store(0);
    framer.give_back(tenancy, socket.as_fd());
}
