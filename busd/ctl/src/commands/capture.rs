//! `busdctl capture`.

#[derive(clap::Args)]
pub struct Capture {}

impl Capture {
    pub fn execute(self, _: &crate::bus::Bus) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
