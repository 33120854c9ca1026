//! One run of the experiment. All that it reports is measured at the applications, never by the shaper.

use std::io::Write;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use busway_plot::Recording;
use busway_tests::shaping::{Shaping, set_policy, shaper};
use busway_tests::{Bus, Client, Host, Net, Setup, Target};
use rustix::net::sockopt;

use super::player::{BUFFER, Player, take};

/// The link's speed in bit/s, and the length of its queue.
const SPEED: u32 = 3_000_000;
const QUEUE_MILLIS: u32 = 100;

/// The subnet between the router and the server.
const FAR: u8 = 9;

const DOWNLOADS: usize = 8;

/// How long the downloads have the link to themselves, and how long the run then lasts, in seconds.
const HEAD_START: f64 = 3.0;
const LENGTH: f64 = 45.0;

const STEP: Duration = Duration::from_millis(20);
const REPORT_EVERY: f64 = 0.25;
const POINT_EVERY: f64 = 2.0;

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
    /// When every player had begun to play.
    pub started: Option<f64>,
    pub stalls: u32,
    /// When every buffer had been full, and the lowest level of one since it was.
    pub filled: Option<(f64, f64)>,
    /// The payload that the applications read, as a part of the link's speed.
    pub usage: f64,
    /// The longest time between two of the players' steps.
    pub longest_step: f64,
    pub recording: Recording,
}

pub fn description() -> String {
    let speed = f64::from(SPEED) / 1e6;
    format!(
        "A player with a {BUFFER} s buffer, beside {DOWNLOADS} downloads, behind {speed} Mbit/s, for {LENGTH} s."
    )
}

pub fn run(scenario: &Scenario, congestion: Option<&str>, stop: &AtomicBool) -> Result<Outcome> {
    let (net, origin) = network()?;
    net.bottleneck(SPEED.into(), QUEUE_MILLIS);
    let bus = scenario.is_shaped.then(|| net.client.enter(start_bus)).transpose()?;
    let server =
        origin.enter(|| TcpListener::bind((Net::addresses(FAR, 1)[usize::from(scenario.is_ipv6)], 0)))?;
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
    let mut longest_step = 0.0;
    while now < LENGTH && !stop.load(Ordering::Relaxed) {
        if now >= next_report {
            next_report = now + REPORT_EVERY;
            for (player, client) in &mut players {
                meter.recording.fill(&stream_name(player), now, player.fill());
                if let Some(client) = client {
                    report(player, client, &mut meter)?;
                }
            }
        }
        if let Some(later) = scenario.later_speed.filter(|&later| later != speed && now > LENGTH / 2.0) {
            net.bottleneck(later.into(), QUEUE_MILLIS);
            speed = later;
        }
        std::thread::sleep(STEP);
        let elapsed = start.elapsed().as_secs_f64() - now;
        now += elapsed;
        longest_step = elapsed.max(longest_step);
        capacity += f64::from(speed) / 8.0 * elapsed;
        meter.downloads += drain()?;
        for ((player, _), bytes) in players.iter_mut().zip(&mut meter.streams) {
            *bytes += player.advance(elapsed, now)?;
        }
        if now - meter.since >= POINT_EVERY {
            if let Some((_, Some(client))) = players.first_mut() {
                client.send(shaper("GetStatus"));
            }
            meter.record(now, players.iter().map(|(player, _)| player), speed);
        }
    }

    let filled = |(after, lowest): (f64, f64), (player, _): &(Player, _)| {
        player.filled.map(|own| (after.max(own.0), lowest.min(own.1)))
    };
    Ok(Outcome {
        started: players.iter().try_fold(0.0, |latest, (player, _)| Some(player.started?.max(latest))),
        stalls: players.iter().map(|(player, _)| player.stalls).sum(),
        filled: players.iter().try_fold((0.0, 1.0), filled),
        usage: (meter.earlier + meter.latest()) as f64 / capacity,
        longest_step,
        recording: meter.recording,
    })
}

/// Returns the player's link, whose other end is a router, and the server's host behind that. Until a packet has been
/// routed, the kernel counts it against its sender, which so would feel the queues directly and never lose a packet.
fn network() -> Result<(Net, Host)> {
    let far = Net::unlinked();
    far.link("eth1", FAR);
    let net = Net { client: Host::alone(), server: far.client };
    net.link(Net::LINK, 0);
    let routes = |[v4, v6]: [IpAddr; 2]| format!("route add default via {v4}\nroute add ::/0 via {v6}");
    net.client.ip(&routes(Net::SERVER));
    far.server.ip(&routes(Net::addresses(FAR, 2)));
    // A router finds its neighbours from these.
    net.server
        .ip(&[Net::LINK, "eth1"].map(|link| format!("address add fe80::1/64 dev {link} nodad")).join("\n"));
    for switch in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
        let file = format!("/proc/sys/net/{switch}");
        net.server
            .enter(|| std::fs::write(&file, "1"))
            .with_context(|| format!("cannot set the router's {file}"))?;
    }
    Ok((net, far.server))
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

/// As tcmmd's own player does, it never waits for an answer. A status among them goes into the picture.
fn report(player: &Player, client: &mut Client, meter: &mut Meter) -> Result<()> {
    while client.has_input() {
        let answer = client.recv();
        ensure!(answer.error_name().is_empty(), "the shaper refused a call: {answer:?}");
        if let Some(limit) = answer.args.into_iter().find_map(|status| Shaping(status).limit(Net::LINK)) {
            meter.recording.limit("downloads", meter.since, limit as f64);
        }
    }
    let ends = [player.socket.local_addr()?, player.socket.peer_addr()?];
    client.send(set_policy(ends, player.bitrate, player.fill()));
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

    fn record<'a>(&mut self, now: f64, players: impl Iterator<Item = &'a Player>, speed: u32) {
        let (elapsed, total) = (now - std::mem::replace(&mut self.since, now), self.latest());
        let rate = |bytes: usize| 8.0 * bytes as f64 / elapsed;
        self.earlier += total;
        for (player, bytes) in players.zip(&mut self.streams) {
            self.recording.rate(&stream_name(player), now, rate(std::mem::take(bytes)));
        }
        self.recording.rate("downloads", now, rate(std::mem::take(&mut self.downloads)));

        self.recording.rate("all", now, rate(total));
        self.recording.limit("all", now, speed.into());
    }
}
