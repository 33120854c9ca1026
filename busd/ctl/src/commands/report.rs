//! `busdctl report`.

#[derive(clap::Args)]
pub struct Report {}

impl Report {
    pub fn execute(self, _: &crate::bus::Bus) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
