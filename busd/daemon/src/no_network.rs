//! Stands in for the `network` module in a build without the `shaper` feature.

use crate::privileges::Ids;
use anyhow::{Result, bail};
use busway_config::Own;

const WHY: &str = "this busd was built without the `shaper` feature";

pub fn decline(own: &Own) {
    if !own.shape.is_empty() || own.guard.is_some() {
        tracing::error!("nothing is shaped or guarded: {WHY}");
    }
}

pub fn serve(_: Option<&Ids>) -> Result<()> {
    bail!(WHY)
}
