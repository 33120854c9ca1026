//! A BMC: services whose sensors change every second, a listener to all of them, and a mapper that introspects
//! every object.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use busway_load::client::{Client, Member};
use busway_load::properties::{self, CHANGED};
use busway_load::value::Value;
use busway_load::{Args, Party, stage};

use crate::sd_bus::Bus;

const SENSORS_EACH: u32 = 10;
const WALKS_A_SECOND: u32 = 4;
const SECOND: Duration = Duration::from_secs(1);
const SENSOR: &CStr = c"xyz.openbmc_project.Sensor.Value";
const FOLDER: &str = "/xyz/openbmc_project/sensors/temperature";
const INTROSPECT: Member =
    Member { path: c"/", interface: c"org.freedesktop.DBus.Introspectable", name: c"Introspect" };

/// The mapper, for COUNT seconds. Gives the median time of a walk over all objects.
pub fn map(args: &Args) -> Result<()> {
    let mut listener = Party::start("bmc-listener", Stdio::null())?;
    let parties = (0..args.width).map(|number| Party::start(&format!("sensors-{number}"), Stdio::null()));
    let _parties = parties.collect::<Result<Vec<_>>>()?;
    let services = (0..args.width).map(Service::new).collect::<Result<Vec<_>>>()?;
    let bus = Bus::open(&args.address)?;
    stage::perform(|| {
        let (begun, mut walks) = (Instant::now(), Vec::new());
        for walk in 1..=args.count * WALKS_A_SECOND {
            let start = stage::now();
            for Service { name, objects } in &services {
                for (path, description) in objects {
                    let reply = bus.ask(name, Member { path, ..INTROSPECT }, &[])?;
                    ensure!(reply == *description, "the description of {path:?} is damaged");
                }
            }
            walks.push(stage::now() - start);
            thread::sleep((SECOND * walk / WALKS_A_SECOND).saturating_sub(begun.elapsed()));
        }
        listener.wait()?;
        Ok(vec![stage::percentile(walks, 500)?])
    })
}

/// A service. The changes of all are spread evenly over each second.
pub fn serve(args: &Args, number: u32) -> Result<()> {
    let (bus, service) = (Bus::open(&args.address)?, Service::new(number)?);
    bus.take_name(&service.name)?;
    Party::report()?;
    let step = SECOND / SENSORS_EACH;
    let first = Instant::now() + step * number / args.width;
    for tick in 0.. {
        while let Some(call) =
            bus.receive_until(Some(first + step * tick), |call| call.is_named(INTROSPECT.name))?
        {
            let path = call.path()?;
            let object = service.objects.iter().find(|(known, _)| **known == *path);
            bus.answer(&call, &object.context("there is no such object")?.1)?;
        }
        let path = CString::new(format!("{FOLDER}/{}", sensor(number, tick % SENSORS_EACH)))?;
        bus.emit(Member { path: &path, ..CHANGED }, &reading(tick / SENSORS_EACH)?)?;
    }
    Ok(())
}

/// Checks that no sensor skips a reading, and reports once each has given COUNT.
pub fn listen(args: &Args) -> Result<()> {
    let mut bus = Bus::open(&args.address)?;
    bus.add_match(
        "type='signal',interface='org.freedesktop.DBus.Properties',member='PropertiesChanged',\
         path_namespace='/xyz/openbmc_project/sensors',arg0='xyz.openbmc_project.Sensor.Value'",
    )?;
    Party::report()?;
    let (mut readings, mut owing) = (HashMap::<CString, u32>::new(), args.width * SENSORS_EACH);
    loop {
        let change = bus.next(CHANGED.name)?;
        let given = readings.entry(change.path()?.into()).or_default();
        ensure!(Bus::body(&change)? == reading(*given)?, "a reading is out of order or damaged");
        *given += 1;
        if *given == args.count {
            owing -= 1;
            if owing == 0 {
                Party::report()?;
            }
        }
    }
}

fn reading(number: u32) -> Result<Vec<Value>> {
    let degrees = Value::variant(Value::Real(20.0 + f64::from(number) / 8.0));
    Ok(properties::change(SENSOR, Value::dictionary([(Value::text("Value")?, degrees)])))
}

fn sensor(service: u32, number: u32) -> String {
    format!("board{service}_{number}")
}

struct Service {
    name: CString,
    /// From the root down, each with its reply to Introspect.
    objects: Vec<(CString, Vec<Value>)>,
}

impl Service {
    fn new(number: u32) -> Result<Self> {
        let node = |name: &str| format!(" <node name=\"{name}\"/>\n");
        let (mut path, mut objects) = (String::new(), Vec::new());
        for child in FOLDER.split('/').skip(1) {
            objects.push((if path.is_empty() { "/".into() } else { path.clone() }, node(child)));
            path = format!("{path}/{child}");
        }
        let sensors: Vec<_> = (0..SENSORS_EACH).map(|own| sensor(number, own)).collect();
        objects.push((path, sensors.iter().map(|name| node(name)).collect()));
        objects.extend(
            sensors.iter().map(|name| (format!("{FOLDER}/{name}"), include_str!("bmc/sensor.xml").into())),
        );
        let describe = |(path, own): (String, String)| {
            let text = format!("<node>\n{}{own}</node>\n", include_str!("bmc/standard.xml"));
            Ok((CString::new(path)?, vec![Value::text(&text)?]))
        };
        Ok(Self {
            name: CString::new(format!("org.busway.Load.Sensors{number}"))?,
            objects: objects.into_iter().map(describe).collect::<Result<_>>()?,
        })
    }
}
