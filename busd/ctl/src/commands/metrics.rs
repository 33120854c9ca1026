//! `busdctl metrics`.

#[derive(clap::Args)]
pub struct Metrics {}

impl Metrics {
    pub fn execute(self, _: &crate::bus::Bus) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
