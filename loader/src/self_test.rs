//! Proof that this kernel does what the programs rely on. Fixes get backported, so no version number tells.
//!
//! It runs on two lanes of its own, and leaves the maps as it found them.

use crate::{Kernel, Network, Pair, Probed};
use busway_shared::index::{self, Bucket, Shape};
use busway_shared::lane::maps::{Control, Identity, Name, Order, Rule, RuleKey};
use busway_shared::lane::{Atomic, Decline, Hits, LaneId};
use busway_shared::wire;
use rustix::net::{RecvFlags, SendFlags};
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

const SENDER: LaneId = LaneId(0);
const RECIPIENT: LaneId = LaneId(1);
const WINDOW: u16 = 2;

/// How long a thread may take to reach its system call.
const PATIENCE: Duration = Duration::from_secs(10);

/// A signal `a.b.C` on `/` with an `a{sv}` of one entry, from `:1.<sender>` to `:1.1` or to nobody.
pub fn signal(sender: u8, addressed: bool) -> Vec<u8> {
    let fields = [
        &b"\x01\x01o\0\x01\0\0\0/\0\0\0\0\0\0\0"[..],
        b"\x02\x01s\0\x03\0\0\0a.b\0\0\0\0\0",
        b"\x03\x01s\0\x01\0\0\0C\0\0\0\0\0\0\0",
        b"\x08\x01g\0\x05a{sv}\0\0\0\0\0\0",
        if addressed { b"\x06\x01s\0\x04\0\0\0:1.1\0\0\0\0" } else { b"" },
        b"\x07\x01s\0\x04\0\0\0:1.",
        &[sender, 0],
    ]
    .concat();
    let body = b"\x10\0\0\0\0\0\0\0\x01\0\0\0k\0\x01u\0\0\0\0\x07\0\0\0";
    let length = |bytes: &[u8]| u32::try_from(bytes.len()).unwrap_or(0).to_le_bytes();
    [&b"l\x04\x01\x01"[..], &length(body), &1u32.to_le_bytes(), &length(&fields), &fields, &[0; 3], body]
        .concat()
}

pub fn run(kernel: &mut Kernel, network: &Network) -> io::Result<()> {
    let pairs = [network.pair()?, network.pair()?];
    for (lane, pair) in [SENDER, RECIPIENT].into_iter().zip(&pairs) {
        let cell = kernel.cell(lane);
        let epoch = cell.admit(WINDOW);
        cell.set_name(&format!(":1.{}", lane.0));
        cell.set_turn(0);
        cell.release();
        let identity = Identity { peer: 1, epoch, nonce: u64::MAX, lane, reserved: 0 };
        kernel.attach(pair.near.as_fd(), identity)?;
    }
    let name = index::hash(kernel.control().seed.load(), b":1.1");
    kernel.insert_name(name, Name::new(RECIPIENT, ":1.1"))?;
    kernel.control().max_message.store(u64::MAX);

    check_router(kernel, &pairs[0], &pairs[1])?;
    check_multicast(kernel, &pairs)?;
    check_injector(kernel, &pairs[1])?;

    kernel.remove_name(name);
    kernel.control().forget_declines();
    for lane in [SENDER, RECIPIENT] {
        kernel.detach(lane);
        kernel.cell(lane).close();
        kernel.cell(lane).carried.store(0);
        expect(kernel.cell(lane).is_idle() && kernel.cell(lane).evict(), "a redirect was left unfinished")?;
    }
    Ok(())
}

fn check_router(kernel: &Kernel, sender: &Pair, recipient: &Pair) -> io::Result<()> {
    let offer = |message: &[u8]| offer(sender, message);
    let declined = |message: &[u8], reason| !offer(message) && kernel.control().declines(reason) == 1;
    let message = signal(b'0', true);

    expect(offer(&message) && read(recipient) == message, "a message was not delivered")?;
    expect(declined(&signal(b'9', true), Decline::Sender), "a false SENDER was not declined")?;
    expect(offer(&signal(b'0', false)), "an unwanted signal was not dropped")?;
    expect(read(recipient).is_empty() && read(sender).is_empty(), "what was discarded arrived")?;
    expect(offer(&message) && offer(&message), "a message was not delivered after a decline")?;
    expect(declined(&message, Decline::Window), "it does not count the bytes in a socket's queue")?;
    expect(read(recipient) == message.repeat(2), "queued messages were damaged")?;
    expect(offer(&message) && read(recipient) == message, "it does not count the bytes that were read")
}

fn check_multicast(kernel: &mut Kernel, pairs: &[Pair; 2]) -> io::Result<()> {
    let (shape, hash) = Shape::of(kernel.control().seed.load(), false, std::iter::empty());
    let keys = [0, 1].map(|position| RuleKey { bucket: Bucket { hash, sender: 0 }, position });
    for (key, lane) in keys.into_iter().zip([RECIPIENT, SENDER]) {
        kernel.insert_rule(key, Rule::new(lane, &[]))?;
    }
    kernel.control().shapes[0].store(shape.to_bits());
    kernel.control().shape_count.store(1);
    let message = signal(b'0', false);
    let is_whole = offer(&pairs[0], &message) && pairs.iter().all(|pair| read(pair) == message);

    keys.into_iter().for_each(|key| kernel.remove_rule(key));
    let Control { shape_count, multicast, .. } = kernel.control();
    [shape_count, &multicast.broadcasts, &multicast.deliveries].into_iter().for_each(|word| word.store(0));
    kernel.hits(0).into_iter().for_each(Hits::reset);
    expect(is_whole, "a broadcast did not reach two recipients")
}

fn offer(sender: &Pair, message: &[u8]) -> bool {
    let write = [message, &wire::trailer(0)].concat();
    rustix::net::send(&sender.near, &write, SendFlags::NOSIGNAL | SendFlags::DONTWAIT) == Ok(message.len())
}

fn check_injector(kernel: &Kernel, recipient: &Pair) -> io::Result<()> {
    let state = |drained, quiet| kernel.probe(RECIPIENT) == Probed::Present { drained, quiet };
    let inject = || kernel.inject(RECIPIENT, Order::Whole, &[IoSlice::new(b"ab"), IoSlice::new(b"c")]) == 3;
    expect(state(true, true), "an idle socket does not look idle")?;
    expect(
        inject() && state(false, true) && read(recipient) == b"abc",
        "the daemon's write was not delivered",
    )?;

    std::thread::scope(|scope| {
        scope.spawn(|| rustix::net::recv(&recipient.near, &mut [0; 3], RecvFlags::empty()).is_ok());
        let seen = within(PATIENCE, || state(true, false));
        rustix::net::shutdown(&recipient.near, rustix::net::Shutdown::Read)?;
        expect(seen, "a system call inside a socket cannot be seen")
    })
}

pub fn within(patience: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > patience {
            return false;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    true
}

fn read(pair: &Pair) -> Vec<u8> {
    let mut buffer = [0; 1024];
    let count = rustix::net::recv(&pair.near, &mut buffer, RecvFlags::DONTWAIT).map_or(0, |(count, _)| count);
    buffer[..count].to_vec()
}

pub fn expect(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(otherwise)) }
}
