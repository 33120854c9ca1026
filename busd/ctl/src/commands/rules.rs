//! `busdctl rules`: every match rule, and whose it is.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::bus::Bus;
use crate::output::{self, BAD, Cell, DOUBTFUL, GOOD, Table};
use crate::survey::{self, Directory, Process, Rule};

#[derive(clap::Args)]
pub struct Rules {
    /// Only this peer's: a unique or a well-known name
    #[arg(value_parser = survey::peer_name)]
    peer: Option<String>,
}

#[derive(Serialize)]
struct Report<'a> {
    complete: bool,
    rules: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    rule: &'a Rule,
    #[serde(flatten)]
    process: &'a Process,
}

impl Rules {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let (rules, directory) = bus.with_connection(async |connection| {
            let peer = survey::resolve(connection, self.peer.as_deref()).await?;
            let rules = survey::rules(connection, peer.as_deref()).await?;
            Ok((rules, Directory::read(connection, peer.as_deref()).await?))
        })?;
        let rows = rules.rows.iter().map(|rule| Row { rule, process: directory.process(&rule.connection) });
        let report = Report { complete: rules.is_complete, rules: rows.collect() };
        output::show(&report, || report.text())?;
        rules.warn_if_partial("rules");
        Ok(ExitCode::SUCCESS)
    }
}

impl Report<'_> {
    fn text(&self) -> String {
        let mut table =
            Table::new(["CONNECTION", ">PID", "PROCESS", "UNIT", ">COUNT", ">HITS", "KERNEL", "RULE"]);
        for Row { rule, process } in &self.rules {
            let (count, kernel) = (Cell::from(rule.count), Cell::from(rule.kernel.as_ref()));
            table.row([
                (&rule.connection).into(),
                process.pid.into(),
                process.name.as_ref().into(),
                process.unit.as_ref().into(),
                if rule.count > 1 { count.styled(DOUBTFUL) } else { count },
                rule.hits.into(),
                match rule.kernel.as_deref() {
                    Some("held") => kernel.styled(GOOD),
                    Some("too-long" | "full" | "differs") => kernel.styled(BAD),
                    _ => kernel,
                },
                survey::rule_text(&rule.text).into(),
            ]);
        }
        table.text()
    }
}
