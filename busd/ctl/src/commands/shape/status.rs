//! The shaper's status, as docs/shaping.md defines it. The fields' names are the keys of `--json`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use zbus::{Connection, DeserializeDict, Type, fdo};

use crate::bus::{SHAPER, SHAPER_PATH};

#[derive(DeserializeDict, Serialize, Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
pub struct Status {
    pub interfaces: Vec<Interface>,
    pub streams: Vec<Stream>,
    pub guard: Option<Guard>,
}

#[derive(DeserializeDict, Serialize, Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
pub struct Interface {
    pub name: String,
    pub present: bool,
    pub problem: Option<String>,
    pub counting: Option<String>,
    pub link_rate: Option<u64>,
    pub classes: Vec<Class>,
}

#[derive(DeserializeDict, Serialize, Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
pub struct Class {
    pub name: String,
    pub bytes: u64,
    pub rate: u64,
    pub limit: Option<u64>,
}

#[derive(DeserializeDict, Serialize, Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
pub struct Stream {
    pub id: u64,
    pub client: String,
    pub user: u32,
    pub name: String,
    pub protocol: String,
    pub local_address: String,
    pub local_port: u16,
    pub remote_address: String,
    pub remote_port: u16,
    pub interface: Option<String>,
    pub state: String,
    pub bitrate: Option<u64>,
    pub buffer_fill: Option<f64>,
    pub bytes: u64,
    pub rate: u64,
    pub limit: Option<u64>,
}

#[derive(DeserializeDict, Serialize, Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
pub struct Guard {
    pub interfaces: Vec<String>,
    pub admitted: u64,
    pub drops: BTreeMap<String, u64>,
}

impl Status {
    pub async fn get(connection: &Connection) -> Result<Self> {
        match connection.call_method(Some(SHAPER), SHAPER_PATH, Some(SHAPER), "GetStatus", &()).await {
            Err(zbus::Error::FDO(error))
                if matches!(*error, fdo::Error::ServiceUnknown(_) | fdo::Error::NameHasNoOwner(_)) =>
            {
                bail!("this bus has no shaper; that takes busd, with --shape=INTERFACE or a guard")
            }
            reply => {
                reply.and_then(|reply| reply.body().deserialize()).context("cannot get the shaper's status")
            }
        }
    }
}

impl Interface {
    /// The sum of the classes, with the link's speed for a limit.
    pub fn total(&self) -> Option<Class> {
        let sum = |figure: fn(&Class) -> u64| self.classes.iter().map(figure).fold(0, u64::saturating_add);
        self.present.then(|| Class {
            name: "total".into(),
            bytes: sum(|class| class.bytes),
            rate: sum(|class| class.rate),
            limit: self.link_rate.filter(|&rate| rate > 0),
        })
    }
}
