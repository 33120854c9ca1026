//! Idle connections with the match rules of a large system. None of them matches a message of the other loads.

use std::io;

use anyhow::Result;
use busway_load::client::Client;
use busway_load::{Args, Party};

use crate::sd_bus::Bus;

/// Makes `count` connections with `width` rules each, reports, and keeps them until its input ends.
pub fn gather(args: &Args) -> Result<()> {
    let mut crowd = Vec::new();
    for peer in 0..args.count {
        busway_load::renew_deadline();
        let bus = Bus::connect(&args.address)?;
        for number in 0..args.width {
            bus.add_match(&rule(peer, number))?;
        }
        crowd.push(bus);
    }
    busway_load::lift_deadline();
    Party::report()?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

/// Half of the rules for properties and for namespaces have no sender.
fn rule(peer: u32, number: u32) -> String {
    let path = format!("/org/busway/p{peer}/r{number}");
    let sender = if number.is_multiple_of(2) {
        format!("sender='org.busway.s{}',", peer % 100)
    } else {
        String::new()
    };
    match number % 5 {
        0 | 1 => format!(
            "type='signal',sender='org.freedesktop.DBus',interface='org.freedesktop.DBus',\
             member='NameOwnerChanged',path='/org/freedesktop/DBus',arg0='org.busway.p{peer}.r{number}'"
        ),
        2 | 3 => format!(
            "type='signal',{sender}interface='org.freedesktop.DBus.Properties',member='PropertiesChanged',\
             path='{path}',arg0='org.busway.Load'"
        ),
        _ => format!("type='signal',{sender}path_namespace='{path}'"),
    }
}
