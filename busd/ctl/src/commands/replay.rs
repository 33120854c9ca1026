//! `busdctl replay`.

#[derive(clap::Args)]
pub struct Replay {}

impl Replay {
    pub fn execute(self, _: &crate::bus::Bus) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
