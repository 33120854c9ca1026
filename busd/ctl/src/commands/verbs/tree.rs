//! `busdctl tree`: a service's objects. The walk ends whatever the service answers, and shows what it found.

use std::collections::{BTreeSet, VecDeque};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use roxmltree::Node;
use serde::Serialize;
use zbus::ObjectPath;
use zbus::names::OwnedBusName;

use super::faults::Faults;
use super::service::Service;
use super::{Options, document, is_utf8_locale};
use crate::bus::{Bus, DRIVER, bus_name, call_driver};
use crate::output::{self, STRONG};

const MAX_OBJECTS: usize = 50_000;
const MAX_DEPTH: usize = 64;
const MAX_PATH: usize = 2048;

#[derive(clap::Args)]
pub struct Tree {
    /// The services' bus names [default: all that are on the bus, but for unique names]
    #[arg(value_name = "SERVICE", value_parser = bus_name)]
    services: Vec<OwnedBusName>,
    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
struct Objects {
    service: String,
    /// Sorted, which puts each directly before its descendants.
    objects: Vec<String>,
}

impl Tree {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let mut faults = Faults::default();
        let found = bus.with_connection(async |connection| {
            let mut names: Vec<_> = self.services.iter().map(ToString::to_string).collect();
            if names.is_empty() {
                let reply = call_driver(connection, DRIVER, "ListNames").await;
                names =
                    reply.and_then(|reply| reply.body().deserialize()).context("cannot list the names")?;
                names.retain(|name| !name.starts_with(':'));
            }
            let mut found = Vec::new();
            for name in names {
                let objects = walk(&self.options.service(connection, &name), &name, &mut faults).await;
                found.push(Objects { service: name, objects });
            }
            Ok(found)
        })?;
        output::show(&found, || found.iter().map(|one| self.text(one)).collect::<Vec<_>>().join("\n"))?;
        Ok(faults.report())
    }

    fn text(&self, Objects { service, objects }: &Objects) -> String {
        let mut text = String::new();
        if self.services.len() != 1 {
            text = format!("Service {}:\n", output::paint(STRONG, service));
        }
        match &objects[..] {
            _ if self.options.list => text.extend(objects.iter().flat_map(|path| [path, "\n"])),
            [] => text += "No objects discovered.\n",
            [_root] => text += "Only root object discovered.\n",
            [_root, rest @ ..] => {
                let strokes =
                    if is_utf8_locale() { ["├─", "│ ", "└─"] } else { ["|-", "| ", "`-"] };
                draw(&mut text, "", rest, strokes);
            }
        }
        text
    }
}

fn draw(text: &mut String, margin: &str, mut paths: &[String], strokes: [&str; 3]) {
    let [branch, trunk, last] = strokes;
    while let [path, rest @ ..] = paths {
        let is_below = |other: &String| other.strip_prefix(path).is_some_and(|tail| tail.starts_with('/'));
        let below;
        (below, paths) = rest.split_at(rest.partition_point(is_below));
        let (own, inherited) = if paths.is_empty() { (last, "  ") } else { (branch, trunk) };
        text.extend([margin, own, path, "\n"]);
        draw(text, &format!("{margin}{inherited}"), below, strokes);
    }
}

/// The objects that answered. Without the root there are none.
async fn walk(service: &Service<'_>, name: &str, faults: &mut Faults) -> Vec<String> {
    let mut walk = Walk { seen: ["/".into()].into(), waiting: ["/".into()].into() };
    let mut objects = Vec::new();
    while let Some(path) = walk.waiting.pop_front() {
        let visit = service.introspect(&path).await.and_then(|xml| {
            let document = document::parse(&xml)?;
            objects.push(path.clone());
            let top = document.root_element();
            // A service with one fixed description names its object there.
            if let Some(own) = top.attribute("name").filter(|own| own.starts_with('/')) {
                walk.discover(own)?;
            }
            walk.discover_below(top, &path, 0)
        });
        if let Err(fault) = visit {
            faults.add(&fault.context(format!("cannot introspect {path} of {name}")));
            if service.is_out_of_reach() {
                break;
            }
        }
        if walk.seen.len() > MAX_OBJECTS {
            faults.add(&anyhow!("{name} has more than {MAX_OBJECTS} objects; the tree is incomplete"));
            break;
        }
    }
    objects.sort();
    objects
}

struct Walk {
    seen: BTreeSet<String>,
    waiting: VecDeque<String>,
}

impl Walk {
    fn discover(&mut self, path: &str) -> Result<()> {
        ensure!(path.len() <= MAX_PATH, "it names a path of more than {MAX_PATH} bytes");
        ensure!(ObjectPath::try_from(path).is_ok(), "it names {path:?}, which is not an object path");
        ensure!(path.matches('/').count() <= MAX_DEPTH, "it names objects more than {MAX_DEPTH} deep");
        if self.seen.len() <= MAX_OBJECTS && self.seen.insert(path.into()) {
            self.waiting.push_back(path.into());
        }
        Ok(())
    }

    /// Discovers all the good paths, and fails for the first bad one.
    fn discover_below(&mut self, node: Node, path: &str, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, "its description is nested more than {MAX_DEPTH} deep");
        let mut result = Ok(());
        for child in document::children(node, "node") {
            let Some(name) = child.attribute("name") else { continue };
            let path = if name.starts_with('/') {
                name.into()
            } else {
                format!("{}/{name}", path.trim_end_matches('/'))
            };
            result =
                result.and(self.discover(&path).and_then(|()| self.discover_below(child, &path, depth + 1)));
        }
        result
    }
}
