//! `busdctl top`.

#[derive(clap::Args)]
pub struct Top {}

impl Top {
    pub fn execute(self, _: &crate::bus::Bus) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
