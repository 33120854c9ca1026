//! One run of the experiment. All that it reports is measured at the applications, never by the shaper.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use busway_plot::Recording;
use busway_tests::shaping::{Shaping, set_policy};
use busway_tests::{Bus, Client, Net, Setup, Target};
use rustix::net::sockopt;

use super::player::{BUFFER, Player, take};

/// The link's speed in bit/s, and the length of its queue.
const SPEED: u32 = 3_000_000;
const QUEUE_MILLIS: u32 = 100;

const DOWNLOADS: usize = 8;

/// How long the downloads have the link to themselves, and how long the run then lasts, in seconds.
const HEAD_START: f64 = 3.0;
const LENGTH: f64 = 45.0;

const STEP: Duration = Duration::from_millis(20);
const REPORT_EVERY: f64 = 0.25;

/// Left alone, the kernel would keep seconds more of a stream than the player's buffer does. It doubles this.
const SOCKET_BUFFER: usize = 48 << 10;

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub is_shaped: bool,
    pub is_ipv6: bool,
    /// One for each player, in bit/s.
    pub bitrates: &'static [u32],
    /// The link's speed in the second half.
    pub later_speed: Option<u32>,
}

pub struct Outcome {
    pub stalls: u32,
    /// When every buffer had been full, and the lowest level of one since it was.
    pub filled: Option<(f64, f64)>,
    /// The payload that the applications read, as a part of the link's speed.
    pub usage: f64,
    pub recording: Recording,
}

pub fn description() -> String {
    let speed = f64::from(SPEED) / 1e6;
    format!(
        "A player with a {BUFFER} s buffer, beside {DOWNLOADS} downloads, behind {speed} Mbit/s, for {LENGTH} s."
    )
}

pub fn run(scenario: &Scenario, congestion: Option<&str>, stop: &AtomicBool) -> Result<Outcome> {
    let net = Net::linked();
    net.bottleneck(SPEED.into(), QUEUE_MILLIS);
    let bus = scenario.is_shaped.then(|| net.client.enter(start_bus)).transpose()?;
    let server = net.server.enter(|| TcpListener::bind((Net::SERVER[usize::from(scenario.is_ipv6)], 0)))?;
    if let Some(name) = congestion {
        sockopt::set_tcp_congestion(&server, name)
            .with_context(|| format!("cannot use the congestion control {name:?}"))?;
    }

    let connect = || download(&net, &server);
    let downloads = (0..DOWNLOADS).map(|_| connect()).collect::<Result<Vec<_>>>()?;
    let drain = || downloads.iter().map(|socket| take(socket, usize::MAX)).sum::<Result<usize, _>>();
    let start = Instant::now();
    while start.elapsed().as_secs_f64() < HEAD_START {
        std::thread::sleep(STEP);
        drain()?;
    }

    let mut players = Vec::new();
    for &bitrate in scenario.bitrates {
        let socket = connect()?;
        sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER)?;
        players.push((Player::new(socket, bitrate), bus.as_ref().map(Bus::client)));
    }
    drain()?;

    let (start, mut meter) = (Instant::now(), Meter::new(players.len()));
    let (mut now, mut next_report, mut speed, mut capacity) = (0.0, 0.0, SPEED, 0.0);
    while now < LENGTH && !stop.load(Ordering::Relaxed) {
        if now >= next_report {
            next_report = now + REPORT_EVERY;
            for (player, client) in &mut players {
                meter.recording.fill(&stream_name(player), now, player.fill());
                client.as_mut().map(|client| report(player, client)).transpose()?;
            }
        }
        if let Some(later) = scenario.later_speed.filter(|&later| later != speed && now > LENGTH / 2.0) {
            net.bottleneck(later.into(), QUEUE_MILLIS);
            speed = later;
        }
        std::thread::sleep(STEP);
        let elapsed = start.elapsed().as_secs_f64() - now;
        now += elapsed;
        capacity += f64::from(speed) / 8.0 * elapsed;
        meter.downloads += drain()?;
        for ((player, _), bytes) in players.iter_mut().zip(&mut meter.streams) {
            *bytes += player.advance(elapsed, now)?;
        }
        if now - meter.since >= 1.0 {
            let limit = bus.as_ref().and_then(|bus| Shaping::of(bus).limit(Net::LINK));
            meter.record(now, players.iter().map(|(player, _)| player), speed, limit);
        }
    }

    let filled = |(after, lowest): (f64, f64), (player, _): &(Player, _)| {
        player.filled.map(|own| (after.max(own.0), lowest.min(own.1)))
    };
    Ok(Outcome {
        stalls: players.iter().map(|(player, _)| player.stalls).sum(),
        filled: players.iter().try_fold((0.0, 1.0), filled),
        usage: (meter.earlier + meter.latest()) as f64 / capacity,
        recording: meter.recording,
    })
}

fn start_bus() -> Result<Bus> {
    let setup = Setup::new(Target::Daemon);
    let mut command = setup.command();
    let bus = Bus::spawn(setup, command.args(["--shape", Net::LINK]));
    ensure!(bus.has_owner(busway_tests::shaping::TCMMD), "busd does not shape: {}", bus.log().trim());
    Ok(bus)
}

/// A connection on which the server sends as fast as it can, until the client closes.
fn download(net: &Net, server: &TcpListener) -> Result<TcpStream> {
    let socket = net.client.enter(|| TcpStream::connect(server.local_addr()?))?;
    socket.set_nonblocking(true)?;
    let (mut sender, _) = server.accept()?;
    std::thread::spawn(move || while sender.write_all(&[0; 16 << 10]).is_ok() {});
    Ok(socket)
}

/// As a client of tcmmd does.
fn report(player: &Player, client: &mut Client) -> Result<()> {
    let ends = [player.socket.local_addr()?, player.socket.peer_addr()?];
    let answer = client.call(set_policy(ends, player.bitrate, player.fill()));
    ensure!(answer.error_name().is_empty(), "SetPolicy failed: {answer:?}");
    Ok(())
}

fn stream_name(player: &Player) -> String {
    format!("stream of {} Mbit/s", f64::from(player.bitrate) / 1e6)
}

/// The bytes that were read since the last point of the picture, and before.
#[derive(Default)]
struct Meter {
    since: f64,
    streams: Vec<usize>,
    downloads: usize,
    earlier: usize,
    recording: Recording,
}

impl Meter {
    fn new(players: usize) -> Self {
        Self { streams: vec![0; players], ..Self::default() }
    }

    fn latest(&self) -> usize {
        self.downloads + self.streams.iter().sum::<usize>()
    }

    fn record<'a>(
        &mut self,
        now: f64,
        players: impl Iterator<Item = &'a Player>,
        speed: u32,
        limit: Option<u64>,
    ) {
        let (elapsed, total) = (now - std::mem::replace(&mut self.since, now), self.latest());
        let rate = |bytes: usize| 8.0 * bytes as f64 / elapsed;
        self.earlier += total;
        for (player, bytes) in players.zip(&mut self.streams) {
            self.recording.rate(&stream_name(player), now, rate(std::mem::take(bytes)));
        }
        self.recording.rate("downloads", now, rate(std::mem::take(&mut self.downloads)));
        limit.into_iter().for_each(|limit| self.recording.limit("downloads", now, limit as f64));
        self.recording.rate("link", now, rate(total));
        self.recording.limit("link", now, speed.into());
    }
}
