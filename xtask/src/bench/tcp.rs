//! Peers of a `tcp:` listener on loopback: busd with its framer, busd without BPF, and dbus-daemon.

use std::fs;

use anyhow::{Context, Result};

use super::report::{Row, Sample};
use super::routes::Route;
use super::{Bench, Part, Workload};
use crate::bus::{self, Bus};
use crate::privileges::Privileges;
use crate::tether::Tethered;
use crate::usage;

const FRAMER: Route = Route::Busd("busd-framer");
const ROUTES: [Route; 3] = [Route::DbusDaemon, Route::Daemon, FRAMER];

const CONFIGURATION: &str = r#"
    <busconfig>
      <listen>tcp:host=127.0.0.1,port=0</listen>
      <auth>ANONYMOUS</auth> <allow_anonymous/>
      <policy context="default">
        <allow own="org.busway.Caller"/> <allow own="org.busway.Callee"/>
        <allow send_destination="*"/> <allow receive_sender="*"/>
      </policy>
    </busconfig>"#;

macro_rules! part {
    ($name:literal, $kind:literal, $count:literal, $bytes:literal, $width:literal) => {
        Part {
            name: $name,
            load: "tcp-load",
            run: |bench, name| {
                measure(bench, name, Workload { kind: $kind, count: $count, bytes: $bytes, width: $width })
            },
        }
    };
}

pub(super) const PARTS: &[Part] = &[
    part!("tcp-trickle-cpu", "trickle", 40, 4900, 50),
    part!("tcp-idle-cpu", "unwanted", 2000, 200, 1),
    part!("tcp-flood-cpu", "unwanted", 30_000, 200, 0),
    part!("tcp-call", "call", 3000, 200, 0),
    part!("tcp-call-200k", "call", 200, 200_000, 0),
];

fn measure(bench: &mut Bench, name: &'static str, workload: Workload) -> Result<Vec<Row>> {
    let directory = bus::directory()?;
    let file = directory.path().join("tcp.conf");
    fs::write(&file, CONFIGURATION)?;
    let start = |route| {
        let mut command =
            Tethered::command(if route == FRAMER { bench.privileges } else { Privileges::Withheld });
        match route {
            Route::DbusDaemon => command.arg("dbus-daemon"),
            Route::Daemon => command.arg(bench.binaries.busd()).arg("--accel=off"),
            // With no other listener, it starts only if it has a framer.
            _ => command.arg(bench.binaries.busd()).arg("--accel=require"),
        };
        Ok((route, Bus::start(route.name(), command.arg("--config-file").arg(&file))?))
    };
    let buses = ROUTES.into_iter().map(start).collect::<Result<Vec<_>>>()?;

    bench.compare(name, &ROUTES, |bench, route| {
        let (_, bus) = buses.iter().find(|(known, _)| *known == route).context("no such bus")?;
        let before = usage::wakeups(bus.server.0.id())?;
        let figure = bench.time(&mut bench.command(workload, &bus.address))?;
        let woken = usage::wakeups(bus.server.0.id())?.saturating_sub(before);
        Ok(Sample { figure, wakeups: Some(woken as f64 / f64::from(workload.count)), kernel_share: None })
    })
}
