//! `busdctl generate`, for packagers: manual pages and shell completions, from the definitions of the commands.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::{Arguments, output};

const MANUALS: &str = "man/man1";

/// Where each shell looks below `share`, on Debian.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/busdctl"),
    (Shell::Zsh, "zsh/vendor-completions/_busdctl"),
    (Shell::Fish, "fish/vendor_completions.d/busdctl.fish"),
];

#[derive(clap::Args)]
pub struct Generate {
    /// Write below this directory, laid out as /usr/share is
    directory: PathBuf,
}

impl Generate {
    pub fn execute(self) -> Result<ExitCode> {
        write(&self.directory).with_context(|| format!("cannot write below {}", self.directory.display()))?;
        if output::wants_json() {
            let path = |below| self.directory.join(below).display().to_string();
            let completions = COMPLETIONS.map(|(_, file)| path(file));
            output::print(&output::json(&json!({ "manuals": path(MANUALS), "completions": completions }))?)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn write(share: &Path) -> Result<()> {
    let pages = share.join(MANUALS);
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(Arguments::command(), &pages)?;
    for (shell, file) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Arguments::command(), "busdctl", &mut script);
        let file = share.join(file);
        fs::create_dir_all(file.parent().unwrap_or(share))?;
        fs::write(file, script)?;
    }
    Ok(())
}
