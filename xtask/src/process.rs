//! Running other programs, with errors that name them.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};

/// This program. Read at the start: a build may replace the file, and then the kernel forgets its path.
pub static XTASK: LazyLock<PathBuf> = LazyLock::new(|| std::env::current_exe().expect("/proc is mounted"));

pub trait CommandExt {
    /// Starts the program.
    fn start(&mut self) -> Result<Child>;
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;
    /// The same, and returns the standard output without its last newline.
    fn read(&mut self) -> Result<String>;
    /// The command line, for messages.
    fn line(&self) -> String;
}

impl CommandExt for Command {
    fn start(&mut self) -> Result<Child> {
        self.spawn().with_context(|| format!("cannot start `{}`", self.line()))
    }

    fn run(&mut self) -> Result<()> {
        let status = self.start()?.wait()?;
        ensure!(status.success(), "`{}` failed ({status})", self.line());
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdout(Stdio::piped()).start()?.wait_with_output()?;
        ensure!(output.status.success(), "`{}` failed ({})", self.line(), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }

    fn line(&self) -> String {
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
    }
}

/// Finds a program on `PATH`.
pub fn which(program: &str) -> Option<PathBuf> {
    which::which(program).ok()
}

/// A program's status as a shell reports it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}

/// One word of a shell's command line.
pub fn quote(word: &str) -> String {
    if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-=:,".contains(&byte))
    {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_word_back_unchanged() {
        for word in ["plain", "", "two words", "it's", "$HOME `id` \\ \"", "a;b\n*"] {
            let script = format!("printf '[%s]' {}", quote(word));
            assert_eq!(Command::new("sh").args(["-c", &script]).read().unwrap(), format!("[{word}]"));
        }
    }
}
