//! The exchange that `cargo xtask run` shows: two peers, some calls and a signal.
//!
//! It marshals by hand, so that no D-Bus package is needed, and does its I/O through libc, where
//! libbusway.so can see it.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use busway_shared::frame::{FIXED_LEN, Frame, field, kind};

const DRIVER: &str = "org.freedesktop.DBus";
const SERVICE: &str = "org.busway.Example";
const CALLS: usize = 100;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    socket: PathBuf,
}

pub fn main(args: &Args) -> Result<()> {
    let mut service = Peer::connect(&args.socket)?;
    let mut client = Peer::connect(&args.socket)?;
    service.call_driver("RequestName", Body::TextAndFlags(SERVICE, 0))?;
    println!("  {} owns {SERVICE}", service.name);
    client.call_driver("AddMatch", Body::Text(&format!("type='signal',interface='{SERVICE}'")))?;

    for number in 1..=CALLS {
        let text = format!("hello {number}");
        client.send(Message::new(kind::CALL).member(SERVICE, "Echo").to(SERVICE), Body::Text(&text))?;
        let call = service.receive(kind::CALL)?;
        service.send(
            Message::new(kind::RETURN).reply_to(call.serial).to(&client.name),
            Body::Text(&call.text),
        )?;
        let reply = client.receive(kind::RETURN)?;
        ensure!(reply.text == text, "Echo({text:?}) returned {:?}", reply.text);
        if number <= 2 || number == CALLS {
            println!("  {} calls Echo({text:?}), and {} returns {:?}", client.name, service.name, reply.text);
        } else if number == 3 {
            println!("  ...");
        }
    }

    service.send(Message::new(kind::SIGNAL).member(SERVICE, "Done"), Body::Text("goodbye"))?;
    // The signals before it are the bus's own NameAcquired.
    while client.receive(kind::SIGNAL)?.text != "goodbye" {}
    println!("  {} broadcasts Done(\"goodbye\"), and {} receives it", service.name, client.name);
    Ok(())
}

struct Peer {
    stream: BufReader<UnixStream>,
    name: String,
    serial: u32,
}

struct Received {
    serial: u32,
    /// The first argument if it is a string, else empty.
    text: String,
}

impl Peer {
    fn connect(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket);
        let mut stream = stream.with_context(|| format!("cannot connect to {}", socket.display()))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let uid: String = rustix::process::geteuid()
            .as_raw()
            .to_string()
            .bytes()
            .map(|digit| format!("{digit:02x}"))
            .collect();
        stream.write_all(format!("\0AUTH EXTERNAL {uid}\r\n").as_bytes())?;
        let mut stream = BufReader::new(stream);
        let mut answer = String::new();
        stream.read_line(&mut answer)?;
        ensure!(answer.starts_with("OK "), "the bus answered our authentication with {answer:?}");
        stream.get_mut().write_all(b"BEGIN\r\n")?;
        let mut peer = Self { stream, name: String::new(), serial: 0 };
        peer.name = peer.call_driver("Hello", Body::Empty)?;
        Ok(peer)
    }

    fn call_driver(&mut self, member: &str, body: Body) -> Result<String> {
        self.send(Message::new(kind::CALL).member(DRIVER, member).to(DRIVER), body)?;
        Ok(self.receive(kind::RETURN).with_context(|| format!("{member} failed"))?.text)
    }

    fn send(&mut self, message: Message, body: Body) -> Result<()> {
        self.serial += 1;
        Ok(self.stream.get_mut().write_all(&message.finish(self.serial, body))?)
    }

    /// Skips to the next message of the `wanted` kind.
    fn receive(&mut self, wanted: u8) -> Result<Received> {
        loop {
            let mut fixed = [0; FIXED_LEN];
            self.stream.read_exact(&mut fixed).context("no message came from the bus")?;
            let frame =
                Frame::parse(&fixed).map_err(|fault| anyhow!("the bus sent a bad frame: {fault:?}"))?;
            let mut rest = vec![0; frame.len - FIXED_LEN];
            self.stream.read_exact(&mut rest)?;
            // A string is its length, its bytes and a NUL.
            let text = rest.get(frame.body_start - FIXED_LEN + 4..).unwrap_or_default();
            let text =
                String::from_utf8_lossy(text.split(|&byte| byte == 0).next().unwrap_or_default()).into();
            let [_, kind, _, _, _, _, _, _, a, b, c, d, ..] = fixed;
            ensure!(kind != kind::ERROR, "the bus answered: {text}");
            if kind == wanted {
                // Only the serials of our own calls are used, and those are little-endian.
                return Ok(Received { serial: u32::from_le_bytes([a, b, c, d]), text });
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Body<'a> {
    Empty,
    Text(&'a str),
    TextAndFlags(&'a str, u32),
}

/// A little-endian message under construction.
struct Message(Vec<u8>);

impl Message {
    fn new(kind: u8) -> Self {
        let mut bytes = vec![b'l', kind, 0, 1];
        bytes.resize(FIXED_LEN, 0);
        Self(bytes)
    }

    /// Names a member of `interface`, on the object whose path is spelled like it.
    fn member(mut self, interface: &str, member: &str) -> Self {
        self.field(field::PATH, b'o').string(&format!("/{}", interface.replace('.', "/")));
        self.field(field::INTERFACE, b's').string(interface);
        self.field(field::MEMBER, b's').string(member);
        self
    }

    fn to(mut self, destination: &str) -> Self {
        self.field(field::DESTINATION, b's').string(destination);
        self
    }

    fn reply_to(mut self, serial: u32) -> Self {
        self.field(field::REPLY_SERIAL, b'u').number(serial);
        self
    }

    fn finish(mut self, serial: u32, body: Body) -> Vec<u8> {
        match body {
            Body::Empty => {}
            Body::Text(_) => self.field(field::SIGNATURE, b'g').0.extend(b"\x01s\0"),
            Body::TextAndFlags(..) => self.field(field::SIGNATURE, b'g').0.extend(b"\x02su\0"),
        }
        let fields_len = self.0.len() - FIXED_LEN;
        let body_start = self.align(8).0.len();
        if let Body::Text(text) | Body::TextAndFlags(text, _) = body {
            self.string(text);
        }
        if let Body::TextAndFlags(_, flags) = body {
            self.number(flags);
        }
        let lengths = [length(self.0.len() - body_start), serial, length(fields_len)];
        self.0[4..FIXED_LEN].copy_from_slice(lengths.map(u32::to_le_bytes).as_flattened());
        self.0
    }

    fn field(&mut self, code: u8, signature: u8) -> &mut Self {
        self.align(8).0.extend([code, 1, signature, 0]);
        self
    }

    fn string(&mut self, text: &str) {
        self.number(length(text.len()));
        self.0.extend(text.bytes().chain([0]));
    }

    fn number(&mut self, number: u32) {
        self.align(4).0.extend(number.to_le_bytes());
    }

    fn align(&mut self, boundary: usize) -> &mut Self {
        self.0.resize(self.0.len().next_multiple_of(boundary), 0);
        self
    }
}

fn length(len: usize) -> u32 {
    u32::try_from(len).expect("the exchange's messages are short")
}
