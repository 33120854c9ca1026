//! `busdctl stats`.

#[derive(clap::Args)]
pub struct Stats {}

impl Stats {
    pub fn execute(self, _: &crate::bus::Bus) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
