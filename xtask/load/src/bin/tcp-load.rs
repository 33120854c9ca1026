//! Two peers of a `tcp:` listener, in one thread, which write the same few messages again and again.
//!
//! | KIND | One operation | The result |
//! |---|---|---|
//! | `trickle` | A call in WIDTH segments with pauses between them, and its reply | The CPU time of the bus and this program |
//! | `unwanted` | A signal that nobody wants, and a pause unless WIDTH is 0 | The same |
//! | `call` | A call and its reply | The time that passed |
//!
//! On loopback the sender's system call also does the receiving kernel's work, the framer's included. So
//! the bus's own CPU time would tell too little.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use busway_load::Args;
use busway_shared::frame::{FIXED_LEN, Frame, kind};
use zbus::Message;

const DRIVER: &str = "org.freedesktop.DBus";
const NAMES: [&str; 2] = ["org.busway.Caller", "org.busway.Callee"];

/// Long enough for a bus to fall asleep.
const PAUSE: Duration = Duration::from_micros(100);

struct Peer(BufReader<TcpStream>);

impl Peer {
    fn connect(address: &str, name: &str) -> Result<Self> {
        let port = address.split(',').find_map(|pair| pair.strip_prefix("port=")).context("no port")?;
        let mut socket = TcpStream::connect(("127.0.0.1", port.parse()?))?;
        socket.set_nodelay(true)?;
        socket.write_all(b"\0AUTH ANONYMOUS 62\r\nBEGIN\r\n")?;
        let mut peer = Self(BufReader::new(socket));
        peer.0.skip_until(b'\n')?;
        peer.ask(&driver("Hello").build(&())?)?;
        peer.ask(&driver("RequestName").build(&(name, 0u32))?)?;
        Ok(peer)
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.get_mut().write_all(bytes)?)
    }

    /// Reads up to a message of this type, past the driver's signals, and returns what follows its fixed header.
    fn receive(&mut self, wanted: u8) -> Result<Vec<u8>> {
        loop {
            let mut fixed = [0; FIXED_LEN];
            self.0.read_exact(&mut fixed)?;
            let len = Frame::parse(&fixed).ok().context("the bus sent no message")?.len;
            let mut rest = vec![0; len - FIXED_LEN];
            self.0.read_exact(&mut rest)?;
            if fixed[1] == wanted {
                return Ok(rest);
            }
            ensure!(fixed[1] == kind::SIGNAL, "the bus sent a message of type {}", fixed[1]);
        }
    }

    fn ask(&mut self, call: &Message) -> Result<Vec<u8>> {
        self.send(call.data())?;
        self.receive(kind::RETURN)
    }
}

fn driver(member: &str) -> zbus::message::Builder<'_> {
    Message::method_call("/org/freedesktop/DBus", member).destination(DRIVER).interface(DRIVER)
}

/// Of a process's first thread, which is the one that works.
fn cpu_time(pid: u32) -> Result<Duration> {
    let figures = std::fs::read_to_string(format!("/proc/{pid}/schedstat"))?;
    Ok(Duration::from_nanos(figures.split(' ').next().unwrap_or_default().parse()?))
}

fn main() -> Result<()> {
    let args = Args::begin()?;
    let (mut caller, mut callee) =
        (Peer::connect(&args.address, NAMES[0])?, Peer::connect(&args.address, NAMES[1])?);
    callee.ask(&driver("AddMatch").build(&"interface='org.busway.Bench',member='Other'")?)?;
    let call = Message::method_call("/", "Take").destination(NAMES[1]).build(&args.payload)?;
    let reply = Message::method_return(&call.header()).destination(NAMES[0]).build(&())?;
    let signal = Message::signal("/", "org.busway.Bench", "Unwanted").build(&args.payload)?;

    let answer = caller.ask(&driver("GetConnectionUnixProcessID").build(&DRIVER)?)?;
    let bus = u32::from_ne_bytes(*answer.last_chunk().context("the bus has no pid")?);
    let both = || anyhow::Ok(cpu_time(bus)? + cpu_time(std::process::id())?);

    let (started, spent) = (Instant::now(), both()?);
    for _ in 0..args.count {
        match args.kind.as_str() {
            "call" => caller.send(call.data())?,
            "trickle" => {
                for segment in call.data().chunks(call.data().len().div_ceil(args.width as usize)) {
                    std::thread::sleep(PAUSE);
                    caller.send(segment)?;
                }
            }
            "unwanted" => {
                caller.send(signal.data())?;
                std::thread::sleep(PAUSE * args.width);
                continue;
            }
            kind => bail!("unknown kind of load: {kind}"),
        }
        ensure!(callee.receive(kind::CALL)?.ends_with(&args.payload), "the payload is damaged");
        callee.send(reply.data())?;
        caller.receive(kind::RETURN)?;
    }
    caller.ask(&driver("GetId").build(&())?)?;
    args.finish(if args.kind == "call" { started.elapsed() } else { both()? - spent });
    // The next run takes the same names.
    for (peer, name) in [&mut caller, &mut callee].into_iter().zip(NAMES) {
        peer.ask(&driver("ReleaseName").build(&name)?)?;
    }
    Ok(())
}
