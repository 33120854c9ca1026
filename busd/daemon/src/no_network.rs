//! Stands in for the `network` module in a build without the `shaper` feature.

use crate::listen::Listener;
use crate::options::Options;
use crate::privileges::Ids;
use crate::state::Origin;
use crate::tasks::Daemon;
use anyhow::{Result, bail};
use busway_config::Own;
use busway_core::saved::{Keep, Kept};
use std::os::fd::RawFd;
use std::rc::Rc;

const WHY: &str = "this busd was built without the `shaper` feature";

/// There never is one.
pub enum Network {}

/// It comes last in the state, so its contents need not be read to refuse it.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Saved;

impl Saved {
    pub fn check(&self) -> Result<()> {
        bail!("the bus shapes or guards, and {WHY}; restart the bus instead")
    }
}

impl Network {
    pub async fn begin(&self, _: &Rc<Daemon>) -> Result<()> {
        match *self {}
    }

    pub async fn suspend(&self) -> Result<()> {
        match *self {}
    }

    pub fn resume(&self) {
        match *self {}
    }

    pub fn save(&self, _: &mut Keep) -> Saved {
        match *self {}
    }

    pub fn restore(_: Saved, _: &mut Kept) -> Result<Self> {
        bail!(WHY)
    }
}

pub fn check(_: &Own) -> Result<()> {
    Ok(())
}

pub fn start(own: &Own, _: &[Listener], _: &[RawFd], _: Option<&Ids>, _: &Origin) -> Option<Network> {
    if !own.shape.is_empty() || own.guard.is_some() {
        tracing::error!("nothing is shaped or guarded: {WHY}");
    }
    None
}

pub fn serve(_: &Options) -> Result<()> {
    bail!(WHY)
}

#[cfg(test)]
mod tests {
    use crate::startup::read_for_rehearsal;
    use std::io::Cursor;

    #[test]
    fn the_state_of_a_bus_that_shapes_is_refused_for_that() {
        let sample = Cursor::new(include_bytes!("../tests/state/1.state"));
        let complaint = read_for_rehearsal(sample).err().expect("it was read").to_string();
        assert!(complaint.contains(super::WHY), "{complaint}");
    }
}
