//! busctl's everyday verbs, with its syntax and its output. docs/verbs.md lists where they differ.

mod document;
mod faults;
mod introspect;
mod service;
mod tree;

use std::env;
use std::ffi::{OsStr, OsString};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Subcommand, ValueEnum};
use zbus::message::Flags;
use zbus::names::{InterfaceName, MemberName, OwnedBusName, OwnedInterfaceName, OwnedMemberName};
use zbus::{Connection, Message, ObjectPath, OwnedObjectPath};

use self::service::{Service, Timeout};
use crate::bus::{Bus, bus_name};
use crate::notation::render::Form;
use crate::notation::value::{Body, Value};
use crate::notation::words;
use crate::output::Json;

const PROPERTIES: &str = "org.freedesktop.DBus.Properties";

const RESERVED: &str = "it is reserved, and the bus disconnects whoever sends it";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Call a method, and show its reply
    Call(Call),
    /// Emit a signal
    Emit(Emit),
    /// Show the values of properties
    GetProperty(GetProperty),
    /// Set a property
    SetProperty(SetProperty),
    /// Show an object's interfaces, methods, properties and signals
    Introspect(introspect::Introspect),
    /// Show the objects of services
    Tree(tree::Tree),
}

impl Verb {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        match self {
            Self::Call(verb) => verb.execute(bus).map(|()| ExitCode::SUCCESS),
            Self::Emit(verb) => verb.execute(bus).map(|()| ExitCode::SUCCESS),
            Self::GetProperty(verb) => verb.execute(bus).map(|()| ExitCode::SUCCESS),
            Self::SetProperty(verb) => verb.execute(bus).map(|()| ExitCode::SUCCESS),
            Self::Introspect(verb) => verb.execute(bus),
            Self::Tree(verb) => verb.execute(bus),
        }
    }
}

/// The command line, with a verb moved before the options: busctl takes those, and `--`, on either side of it.
pub fn verb_first() -> Vec<OsString> {
    let mut words: Vec<_> = env::args_os().collect();
    let commands = crate::Arguments::command();
    let is_command = |word: &OsString| word == "help" || commands.find_subcommand(word).is_some();
    if let Some(at) = (1..words.len()).find(|&at| is_command(&words[at]))
        && words[at].to_str().is_some_and(Verb::has_subcommand)
    {
        words[1..=at].rotate_right(1);
        join_json_mode(&mut words);
    }
    words
}

/// busctl takes `--json pretty`. Here the mode is optional, so clap needs it after `=`.
fn join_json_mode(words: &mut Vec<OsString>) {
    let is_split = |pair: &[OsString]| {
        pair[0] == "--json" && pair[1].to_str().is_some_and(|mode| Json::from_str(mode, false).is_ok())
    };
    while let Some(at) = words.windows(2).take_while(|pair| pair[0] != "--").position(is_split) {
        let mode = words.remove(at + 1);
        words[at].extend([OsStr::new("="), &mode]);
    }
}

// As in busctl, every verb takes all of these.
#[derive(clap::Args)]
#[command(next_help_heading = "Verbs")]
struct Options {
    /// Do not show the reply (call)
    #[arg(short, long)]
    quiet: bool,
    /// Show each value on a line, with its type (call, get-property)
    #[arg(long)]
    verbose: bool,
    /// Wait for a reply (call) [default: yes]
    #[arg(long, value_name = "BOOL", value_parser = words::boolean)]
    expect_reply: Option<bool>,
    /// Let the bus start the service [default: yes]
    #[arg(long, value_name = "BOOL", value_parser = words::boolean)]
    auto_start: Option<bool>,
    /// Let the service ask for a password [default: yes for call]
    #[arg(long, value_name = "BOOL", value_parser = words::boolean)]
    allow_interactive_authorization: Option<bool>,
    /// How long a service may take in all: 10, 500ms, 2min or infinity
    #[arg(long, value_name = "SECONDS", default_value = "25")]
    timeout: Timeout,
    /// Send the signal to this service alone (emit)
    #[arg(long, value_name = "SERVICE", value_parser = bus_name)]
    destination: Option<OwnedBusName>,
    /// Show the XML as the service sent it (introspect)
    #[arg(long)]
    xml_interface: bool,
    /// Show a plain list of paths (tree)
    #[arg(long)]
    list: bool,
}

impl Options {
    fn flags(&self, is_interactive_by_default: bool) -> Flags {
        let mut flags = Flags::empty();
        flags.set(Flags::NO_AUTO_START, self.auto_start == Some(false));
        let is_interactive = self.allow_interactive_authorization.unwrap_or(is_interactive_by_default);
        flags.set(Flags::ALLOW_INTERACTIVE_AUTH, is_interactive);
        flags
    }

    fn service<'a>(&self, connection: &'a Connection, name: &'a str) -> Service<'a> {
        Service::new(connection, name, self.flags(false), self.timeout)
    }
}

fn object_path(text: &str) -> Result<OwnedObjectPath, &'static str> {
    if text == "/org/freedesktop/DBus/Local" {
        return Err(RESERVED);
    }
    ObjectPath::try_from(text).map(Into::into).map_err(|_| "give an object path, such as /org/example/Name")
}

fn interface_name(text: &str) -> Result<OwnedInterfaceName, &'static str> {
    if text == "org.freedesktop.DBus.Local" {
        return Err(RESERVED);
    }
    InterfaceName::try_from(text).map(Into::into).map_err(|_| "give an interface, such as org.example.Name")
}

fn member_name(text: &str) -> Result<OwnedMemberName, &'static str> {
    MemberName::try_from(text)
        .map(Into::into)
        .map_err(|_| "give a name of letters, digits and _, without dots")
}

#[derive(clap::Args)]
struct Object {
    /// The service's bus name
    #[arg(value_parser = bus_name)]
    service: OwnedBusName,
    /// The object's path
    #[arg(value_name = "OBJECT", value_parser = object_path)]
    path: OwnedObjectPath,
}

#[derive(clap::Args)]
struct Payload {
    /// The types of the arguments, such as sa{sv}
    signature: Option<String>,
    /// An array is its length and then its elements, a variant its signature and then its value
    #[arg(value_name = "ARGUMENT", allow_negative_numbers = true)]
    arguments: Vec<String>,
}

impl Payload {
    fn body(&self) -> Result<Body> {
        words::body(self.signature.as_deref().unwrap_or_default(), &self.arguments)
    }
}

#[derive(clap::Args)]
pub struct Call {
    #[command(flatten)]
    object: Object,
    /// The method's interface
    #[arg(value_parser = interface_name)]
    interface: OwnedInterfaceName,
    /// The method's name
    #[arg(value_parser = member_name)]
    method: OwnedMemberName,
    #[command(flatten)]
    payload: Payload,
    #[command(flatten)]
    options: Options,
}

impl Call {
    fn execute(self, bus: &Bus) -> Result<()> {
        let Self { object, interface, method, payload, options } = self;
        let body = payload.body()?;
        bus.with_connection(async |connection| {
            let service = Service::new(connection, &object.service, options.flags(true), options.timeout);
            let failure = || format!("the call of {interface}.{method} failed");
            if options.expect_reply == Some(false) {
                return service.tell(&object.path, &interface, &method, &body).await.with_context(failure);
            }
            let reply = service.ask(&object.path, &interface, &method, &body).await.with_context(failure)?;
            if options.quiet { Ok(()) } else { Form::chosen(options.verbose).print_body(&Body::of(&reply)?) }
        })
    }
}

#[derive(clap::Args)]
pub struct Emit {
    /// The path of the object that the signal is from
    #[arg(value_parser = object_path)]
    object: OwnedObjectPath,
    /// The signal's interface
    #[arg(value_parser = interface_name)]
    interface: OwnedInterfaceName,
    /// The signal's name
    #[arg(value_parser = member_name)]
    signal: OwnedMemberName,
    #[command(flatten)]
    payload: Payload,
    #[command(flatten)]
    options: Options,
}

impl Emit {
    fn execute(self, bus: &Bus) -> Result<()> {
        let mut signal = Message::signal(self.object.as_str(), self.interface.as_str(), self.signal.as_str())
            .with_flags(self.options.flags(false) & Flags::NO_AUTO_START);
        if let Some(destination) = &self.options.destination {
            signal = signal.destination(destination.as_str());
        }
        let signal = signal.build(&self.payload.body()?).context("cannot make the signal")?;
        bus.with_connection(async |connection| {
            service::post(connection, &signal).await.context("cannot emit the signal")
        })
    }
}

#[derive(clap::Args)]
pub struct GetProperty {
    #[command(flatten)]
    object: Object,
    /// The properties' interface
    interface: String,
    /// The properties' names
    #[arg(value_name = "PROPERTY", required = true)]
    properties: Vec<String>,
    #[command(flatten)]
    options: Options,
}

impl GetProperty {
    fn execute(self, bus: &Bus) -> Result<()> {
        let Self { object, interface, properties, options } = self;
        bus.with_connection(async |connection| {
            let service = options.service(connection, &object.service);
            for property in properties {
                let failure = || format!("cannot get the property {property} of {interface}");
                let names = Body(vec![interface.as_str().into(), property.as_str().into()]);
                let reply =
                    service.ask(&object.path, PROPERTIES, "Get", &names).await.with_context(failure)?;
                match &Body::of(&reply)?.0[..] {
                    [Value::Variant(value)] => Form::chosen(options.verbose).print_value(value)?,
                    _ => return Err(service::misfit(&reply, "v").context(failure())),
                }
            }
            Ok(())
        })
    }
}

#[derive(clap::Args)]
pub struct SetProperty {
    #[command(flatten)]
    object: Object,
    /// The property's interface
    interface: String,
    /// The property's name
    property: String,
    /// The property's type, such as s or ai
    signature: String,
    /// The value, written as for call
    #[arg(value_name = "ARGUMENT", required = true, allow_negative_numbers = true)]
    arguments: Vec<String>,
    #[command(flatten)]
    options: Options,
}

impl SetProperty {
    fn execute(self, bus: &Bus) -> Result<()> {
        let Self { object, interface, property, signature, arguments, options } = self;
        let words = [vec![interface.clone(), property.clone(), signature], arguments].concat();
        let body = words::body("ssv", &words)?;
        bus.with_connection(async |connection| {
            let service = options.service(connection, &object.service);
            let reply = service.ask(&object.path, PROPERTIES, "Set", &body).await;
            reply.map(drop).with_context(|| format!("cannot set the property {property} of {interface}"))
        })
    }
}

/// Whether the locale can show more than ASCII. As for busctl, having none means that it can.
fn is_utf8_locale() -> bool {
    let mut locales = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().filter_map(|name| env::var(name).ok());
    locales.find(|locale| !locale.is_empty()).is_none_or(|locale| locale.to_lowercase().contains("utf"))
}
