//! `busdctl trace`.

#[derive(clap::Args)]
pub struct Trace {}

impl Trace {
    pub fn execute(self, _: &crate::bus::Bus) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
