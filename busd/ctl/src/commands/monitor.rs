//! `busdctl monitor`.

#[derive(clap::Args)]
pub struct Monitor {}

impl Monitor {
    pub fn execute(self, _: &crate::bus::Bus) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
