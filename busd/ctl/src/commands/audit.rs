//! `busdctl audit`: the match rules that are unsafe or wasteful. Only an unsafe one makes the status 1.

mod judge;

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use self::judge::{Names, Severity, Verdict};
use crate::bus::Bus;
use crate::output::{self, BAD, DOUBTFUL, GOOD, STRONG};
use crate::survey::{self, Directory, Process};

/// A program that makes one mistake in a loop should not bury the others.
const SHOWN_OF_A_KIND: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if a rule is unsafe. --full shows every finding of a kind.")]
pub struct Audit {
    /// Only this peer's rules: a unique or a well-known name
    #[arg(value_parser = survey::peer_name)]
    peer: Option<String>,
    /// Also show the rules without a sender that are known to be harmless
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    complete: bool,
    /// How many rules were looked at.
    rules: usize,
    findings: Vec<Finding<'a>>,
}

#[derive(Serialize)]
struct Finding<'a> {
    connection: &'a str,
    #[serde(flatten)]
    process: &'a Process,
    rule: &'a str,
    #[serde(flatten)]
    verdict: Verdict,
}

impl Audit {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let (rules, names, directory) = bus.with_connection(async |connection| {
            let peer = survey::resolve(connection, self.peer.as_deref()).await?;
            // Before the rules, so that a rule about a peer which leaves meanwhile is not taken for a leftover.
            let mut known = survey::names(connection, "ListNames").await?;
            known.extend(survey::names(connection, "ListActivatableNames").await?);
            let names = Names::new(known, connection.unique_name().map_or("", |name| name.as_str()));
            let rules = survey::rules(connection, peer.as_deref()).await?;
            Ok((rules, names, Directory::read(connection, peer.as_deref()).await?))
        })?;

        let mut findings = Vec::new();
        for rule in &rules.rows {
            let (connection, process) = (&rule.connection, directory.process(&rule.connection));
            let verdicts =
                judge::verdicts(rule, &names).filter(|it| self.all || it.severity != Severity::Harmless);
            findings.extend(verdicts.map(|verdict| Finding {
                connection,
                process,
                rule: &rule.text,
                verdict,
            }));
        }
        findings.sort_by_key(|it| (it.verdict.severity, survey::seniority(it.connection), it.verdict.kind));
        let report = Report { complete: rules.is_complete, rules: rules.rows.len(), findings };
        output::show(&report, || report.text())?;
        rules.warn_if_partial("rules");
        Ok(ExitCode::from(u8::from(report.count(Severity::Unsafe) > 0)))
    }
}

impl Report<'_> {
    fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.verdict.severity == severity).count()
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for alike in self.findings.chunk_by(|a, b| a.group() == b.group()) {
            let shown = if output::wants_full() { alike.len() } else { alike.len().min(SHOWN_OF_A_KIND) };
            text.extend(alike[..shown].iter().map(Finding::text));
            if shown < alike.len() {
                let (more, (connection, _, kind)) = (alike.len() - shown, alike[0].group());
                text += &output::printable(&format!("{connection} has {more} more of the kind {kind}"));
                text += ", which --full shows.\n\n";
            }
        }
        if output::wants_legend() {
            let [dangers, waste] =
                [Severity::Unsafe, Severity::Wasteful].map(|severity| self.count(severity));
            text += &format!("Rules: {}. Unsafe: {dangers}. Wasteful: {waste}.\n", self.rules);
        }
        text
    }
}

impl Finding<'_> {
    fn group(&self) -> (&str, Severity, &str) {
        (self.connection, self.verdict.severity, self.verdict.kind)
    }

    fn text(&self) -> String {
        let Verdict { severity, kind, reason, better } = &self.verdict;
        let severity = match severity {
            Severity::Unsafe => output::paint(BAD, "unsafe"),
            Severity::Wasteful => output::paint(DOUBTFUL, "wasteful"),
            Severity::Harmless => output::paint(GOOD, "harmless"),
        };
        let better = match better.as_deref() {
            None => "no rule: remove it",
            Some(better) if better == self.rule => "the same rule, added once",
            Some(better) => better,
        };
        let details = output::fields(&[
            ("  Rule", survey::rule_text(self.rule).into()),
            ("  Reason", reason.clone()),
            ("  Better", better.into()),
        ]);
        format!(
            "{severity} {kind}: {}\n{details}\n",
            output::paint(STRONG, &self.process.introduce(self.connection))
        )
    }
}
