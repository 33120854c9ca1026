//! `busdctl introspect`: an object's members, with the values of its properties.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use zbus::names::OwnedInterfaceName;

use super::document::{self, Member};
use super::faults::Faults;
use super::service::{self, Service};
use super::{Object, Options, PROPERTIES, interface_name, is_utf8_locale};
use crate::bus::Bus;
use crate::notation::render;
use crate::notation::value::{Body, Value};
use crate::output::{self, STRONG, UNKNOWN};

/// Where a value is cut on a terminal.
const SHORT_VALUE: usize = 40;
/// Rows are padded to the longest value, as far as this.
const MAX_PADDING: usize = 8192;
/// For the properties of all interfaces together.
const MAX_VALUE_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Introspect {
    #[command(flatten)]
    object: Object,
    /// Show only the members of this interface
    #[arg(value_parser = interface_name)]
    interface: Option<OwnedInterfaceName>,
    #[command(flatten)]
    options: Options,
}

struct Row<'a> {
    member: Member<'a>,
    value: Option<Value>,
}

impl Introspect {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let Self { object, interface, options } = self;
        let failure = || format!("cannot introspect {} of {}", object.path.as_str(), object.service);
        bus.with_connection(async |connection| {
            let service = options.service(connection, &object.service);
            let xml = service.introspect(&object.path).await.with_context(failure)?;
            if options.xml_interface {
                return output::show(&xml, || printable_lines(&xml)).map(|()| ExitCode::SUCCESS);
            }
            let document = document::parse(&xml).with_context(failure)?;
            let mut members = document::members(&document).with_context(failure)?;
            members.retain(|member| interface.as_ref().is_none_or(|name| name.as_str() == member.interface));
            let mut rows: Vec<_> = members.into_iter().map(|member| Row { member, value: None }).collect();
            let mut faults = Faults::default();
            let mut allowance = MAX_VALUE_BYTES;
            for rows in rows.chunk_by_mut(|a, b| a.member.interface == b.member.interface) {
                let name = rows[0].member.interface;
                if let Err(fault) = get_values(&service, &object.path, name, rows, &mut allowance).await {
                    faults.add(&fault.context(format!("cannot get the properties of {name}")));
                    if service.is_out_of_reach() {
                        break;
                    }
                }
            }
            if output::wants_json() {
                render::print_json(&Value::Struct(rows.into_iter().map(Row::json).collect()))?;
            } else {
                output::page(&table(&rows, interface.is_none()))?;
            }
            Ok(faults.report())
        })
    }
}

/// `text` as [`output::printable`] makes it, but with its lines and tabs.
fn printable_lines(text: &str) -> String {
    let line = |line: &str| {
        line.trim_end_matches('\r').split('\t').map(output::printable).collect::<Vec<_>>().join("\t") + "\n"
    };
    text.split('\n').map(line).collect()
}

/// Fills in the properties among the rows of one interface.
async fn get_values(
    service: &Service<'_>,
    path: &str,
    interface: &str,
    rows: &mut [Row<'_>],
    allowance: &mut usize,
) -> Result<()> {
    let mut properties = rows.iter_mut().filter(|row| row.member.kind == "property").peekable();
    if properties.peek().is_none() {
        return Ok(());
    }
    let reply = service.ask(path, PROPERTIES, "GetAll", &Body(vec![interface.into()])).await?;
    let len = reply.body().len();
    ensure!(
        len <= *allowance,
        "the object's properties exceed {} MiB; use get-property",
        MAX_VALUE_BYTES >> 20
    );
    *allowance -= len;
    let mut values = BTreeMap::new();
    match <[_; 1]>::try_from(Body::of(&reply)?.0) {
        Ok([Value::Dict(entry, entries)]) if &*entry == "sv" => {
            for entry in entries {
                if let (Value::Str(name), Value::Variant(value)) = entry {
                    values.insert(name, *value);
                }
            }
        }
        _ => return Err(service::misfit(&reply, "a{sv}")),
    }
    properties.for_each(|row| row.value = values.remove(row.member.name));
    Ok(())
}

impl Row<'_> {
    fn json(self) -> Value {
        let Member { interface, kind, name, signature, result, flags } = self.member;
        let texts = [
            ("interface", interface),
            ("type", kind),
            ("name", name),
            ("signature", &signature),
            ("result", &result),
        ];
        let mut entries: Vec<(Value, Value)> =
            texts.into_iter().map(|(key, text)| (key.into(), text.into())).collect();
        entries.extend(self.value.map(|value| ("value".into(), Value::Variant(value.into()))));
        entries
            .push(("flags".into(), Value::Array("s".into(), flags.into_iter().map(Value::from).collect())));
        Value::Dict("sv".into(), entries)
    }

    fn cells(&self) -> [String; 5] {
        let Member { interface, kind, name, signature, result, flags } = &self.member;
        let name = if *kind == "interface" { (*interface).into() } else { format!(".{name}") };
        let result = self.value.as_ref().map_or_else(|| result.clone(), render::terse_text);
        [name, (*kind).into(), signature.clone(), result, flags.join(" ")]
            .map(|text| if text.is_empty() { UNKNOWN.into() } else { output::printable(&text) })
    }
}

/// busctl's table, which [`output::Table`] would pad differently: even rows that are not shown widen it.
fn table(rows: &[Row], shows_interfaces: bool) -> String {
    let headings = ["NAME", "TYPE", "SIGNATURE", "RESULT/VALUE", "FLAGS"].map(String::from);
    let cells: Vec<_> = rows.iter().map(Row::cells).collect();
    let widest =
        |column: usize| cells.iter().chain([&headings]).map(|row| row[column].len()).max().unwrap_or(0);
    let is_full = output::wants_full() || !io::stdout().is_terminal();
    let [names, kinds, signatures] = [0, 1, 2].map(widest);
    let values = widest(3).min(if is_full { MAX_PADDING } else { SHORT_VALUE });
    let line = |[name, kind, signature, value, flags]: &[String; 5]| {
        let padding = " ".repeat(names - name.len());
        let name = if kind == "interface" { output::paint(STRONG, name) } else { name.clone() };
        format!("{name}{padding} {kind:kinds$} {signature:signatures$} {value:values$} {flags}\n")
    };
    let mut text = if output::wants_legend() { line(&headings) } else { String::new() };
    for (row, mut cells) in rows.iter().zip(cells) {
        if !is_full && row.value.is_some() && cells[3].len() > SHORT_VALUE {
            let ellipsis = if is_utf8_locale() { "…" } else { "..." };
            cells[3] = format!("{:.*}{ellipsis}", SHORT_VALUE - ellipsis.chars().count(), cells[3]);
        }
        if shows_interfaces || row.member.kind != "interface" {
            text += &line(&cells);
        }
    }
    text
}
