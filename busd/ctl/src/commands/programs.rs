//! `busdctl programs`: the BPF programs and maps of the bus, and of its shaper.

use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::bus::{Bus, SHAPER, SHAPER_PATH, ask_busway};
use crate::output::{self, Table};
use crate::survey::{self, INSPECT};

#[derive(clap::Args)]
pub struct Programs {}

/// The reply to GetPrograms.
type Reply = (Vec<(String, u32, String, String)>, Vec<(String, u32, String, i64, u32, u64)>);

#[derive(Default, Serialize)]
struct Report {
    /// False if the shaper did not answer.
    complete: bool,
    programs: Vec<Program>,
    maps: Vec<Map>,
}

#[derive(Serialize)]
struct Program {
    owner: &'static str,
    name: String,
    id: u32,
    r#type: String,
    attached: String,
}

#[derive(Serialize)]
struct Map {
    owner: &'static str,
    name: String,
    id: u32,
    r#type: String,
    used: Option<u64>,
    capacity: Option<u32>,
    memory: Option<u64>,
}

impl Programs {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let mut report = Report::default();
        let shaper_fault = bus.with_connection(async |connection| {
            let reply = ask_busway(connection, INSPECT, "GetPrograms", &()).await;
            let reply = reply.map_err(|error| survey::refusal("the bus's programs", &error))?;
            report.add("bus", reply.context("this bus does not list BPF programs, as Busway does")?);
            let Some(shaper) = survey::owner(connection, SHAPER).await? else { return Ok(None) };
            let call = connection.call_method(Some(&*shaper), SHAPER_PATH, Some(SHAPER), "GetPrograms", &());
            let reply = call.await.and_then(|reply| reply.body().deserialize());
            Ok(reply.map(|reply| report.add("shaper", reply)).err())
        })?;
        report.complete = shaper_fault.is_none();
        output::show(&report, || report.text())?;
        shaper_fault
            .map_or(Ok(ExitCode::SUCCESS), |error| Err(survey::refusal("the shaper's programs", &error)))
    }
}

impl Report {
    fn add(&mut self, owner: &'static str, (programs, maps): Reply) {
        let program = |(name, id, r#type, attached)| Program { owner, name, id, r#type, attached };
        self.programs.extend(programs.into_iter().map(program));
        self.maps.extend(maps.into_iter().map(|(name, id, r#type, used, capacity, memory)| Map {
            owner,
            name,
            id,
            r#type,
            used: used.try_into().ok(),
            capacity: (capacity != 0).then_some(capacity),
            memory: (memory != 0).then_some(memory),
        }));
    }

    fn text(&self) -> String {
        if self.programs.is_empty() && output::wants_legend() {
            return "No program is loaded: `busdctl status` says why the bus is not accelerated.\n".into();
        }
        let mut programs = Table::new(["PROGRAM", ">ID", "TYPE", "OWNER", "ATTACHED"]);
        for Program { owner, name, id, r#type, attached } in &self.programs {
            programs.row([name.into(), (*id).into(), r#type.into(), (*owner).into(), attached.into()]);
        }
        let mut maps = Table::new(["MAP", ">ID", "TYPE", "OWNER", ">USED", ">CAPACITY", ">FULL", ">MEMORY"]);
        for map in &self.maps {
            let full =
                map.used.zip(map.capacity).map(|(used, all)| used.saturating_mul(100) / u64::from(all));
            maps.row([
                (&map.name).into(),
                map.id.into(),
                (&map.r#type).into(),
                map.owner.into(),
                map.used.into(),
                map.capacity.into(),
                full.map(|percent| format!("{percent}%")).into(),
                map.memory.map(|bytes| format!("{}K", bytes.div_ceil(1024))).into(),
            ]);
        }
        [programs.text(), maps.text()].join(if output::wants_legend() { "\n" } else { "" })
    }
}
