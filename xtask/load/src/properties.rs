//! A service's properties, as changes and as a whole, through any [`Client`].
//!
//! | KIND | operation |
//! |---|---|
//! | `LIBRARY:changed` | a PropertiesChanged to one listener; the bodies grow from 200 to BYTES bytes, over and over |
//! | `LIBRARY:objects` | a GetManagedObjects, whose reply has at least BYTES bytes |

use std::ffi::{CStr, CString};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

use crate::client::{Client, Member};
use crate::value::{self, Container, Value};
use crate::{Args, Party};

const NAME: &CStr = c"org.busway.Load";
const SMALLEST_CHANGE: usize = 200;

pub const CHANGED: Member = Member {
    path: c"/org/busway/Load",
    interface: c"org.freedesktop.DBus.Properties",
    name: c"PropertiesChanged",
};
const GET_OBJECTS: Member =
    Member { path: c"/", interface: c"org.freedesktop.DBus.ObjectManager", name: c"GetManagedObjects" };

/// Plays the `role` that follows the library's name in a kind.
pub fn run<C: Client>(args: &Args, role: &str) -> Result<()> {
    match role {
        "changed" => announce::<C>(args),
        "watch" => watch::<C>(args),
        "objects" => fetch::<C>(args),
        "manage" => manage::<C>(args),
        _ => bail!("unknown kind of load: {}", args.kind),
    }
}

fn announce<C: Client>(args: &Args) -> Result<()> {
    let (client, changes) = (C::open(&args.address)?, changes(args)?);
    client.take_name(NAME)?;
    let mut listener = Party::start(&format!("{}:watch", C::LIBRARY), Stdio::null())?;
    let started = Instant::now();
    for (number, body) in (0..args.count).zip(changes.iter().cycle()) {
        client.emit(CHANGED, body)?;
        if args.ends_burst(number) {
            client.drain()?;
            listener.wait()?;
        }
    }
    args.finish(started.elapsed());
    Ok(())
}

fn watch<C: Client>(args: &Args) -> Result<()> {
    let (mut client, changes) = (C::open_to_receive(&args.address)?, changes(args)?);
    // The rule of a GDBus or zbus proxy.
    client.add_match(
        "type='signal',sender='org.busway.Load',interface='org.freedesktop.DBus.Properties',\
         member='PropertiesChanged',path='/org/busway/Load',arg0='org.busway.Load'",
    )?;
    Party::report()?;
    for (number, body) in (0..).zip(changes.iter().cycle()) {
        ensure!(C::body(&client.next(CHANGED.name)?)? == *body, "change {number} is out of order or damaged");
        if args.ends_burst(number) {
            Party::report()?;
        }
    }
    Ok(())
}

fn fetch<C: Client>(args: &Args) -> Result<()> {
    let _service = Party::start(&format!("{}:manage", C::LIBRARY), Stdio::null())?;
    let (client, objects) = (C::open(&args.address)?, objects(args)?);
    let started = Instant::now();
    for number in 0..args.count {
        ensure!(client.ask(NAME, GET_OBJECTS, &[])? == objects, "reply {number} is damaged");
    }
    args.finish(started.elapsed());
    Ok(())
}

fn manage<C: Client>(args: &Args) -> Result<()> {
    let (mut client, objects) = (C::open_to_receive(&args.address)?, objects(args)?);
    client.take_name(NAME)?;
    Party::report()?;
    loop {
        let call = client.next(GET_OBJECTS.name)?;
        client.answer(&call, &objects)?;
    }
}

/// The body of a PropertiesChanged that invalidates nothing.
pub fn change(interface: &CStr, properties: Value) -> Vec<Value> {
    vec![Value::Text(interface.into()), properties, Value::Container(Container::Array, Vec::new())]
}

/// Each has one property more than the last.
fn changes(args: &Args) -> Result<Vec<Vec<Value>>> {
    let mut changes = Vec::new();
    for count in 1.. {
        let body = change(NAME, properties(count)?);
        match value::size(&body) {
            size if size > args.payload.len() => break,
            SMALLEST_CHANGE.. => changes.push(body),
            _ => {}
        }
    }
    ensure!(!changes.is_empty(), "no change is that short");
    Ok(changes)
}

/// Each has three interfaces of eight properties.
fn objects(args: &Args) -> Result<Vec<Value>> {
    let interface = |number| Ok((Value::text(&format!("org.busway.Load.Part{number}"))?, properties(8)?));
    let interfaces = Value::dictionary((0..3).map(interface).collect::<Result<Vec<_>>>()?);
    let mut objects = Vec::new();
    loop {
        let path = CString::new(format!("/org/busway/Load/device{:04}", objects.len()))?;
        objects.push((Value::Path(path), interfaces.clone()));
        let body = vec![Value::dictionary(objects.clone())];
        if value::size(&body) >= args.payload.len() {
            return Ok(body);
        }
    }
}

/// An `a{sv}`. Its keys are in order, since zbus sorts them.
fn properties(count: u32) -> Result<Value> {
    let property = |number: u32| {
        let value = match number % 4 {
            0 => Value::Number(count * number),
            1 => Value::text(&format!("state {number} of {count}"))?,
            2 => Value::Real(f64::from(count) / f64::from(number)),
            _ => Value::Path(CString::new(format!("/org/busway/Load/link{number}"))?),
        };
        Ok((Value::text(&format!("Property{number:03}"))?, Value::variant(value)))
    };
    Ok(Value::dictionary((0..count).map(property).collect::<Result<Vec<_>>>()?))
}
