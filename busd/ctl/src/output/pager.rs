//! The pager: `$PAGER`, or less.

use std::env;
use std::io::Write;
use std::process::{Command, Stdio};

/// Quit if it fits one screen, pass colours, cut long lines, leave the screen as it is, and quit on Ctrl-C.
const LESS: &str = "FRSXK";

/// Says whether a pager took `text`.
pub fn show(text: &str) -> bool {
    let mut command = match env::var_os("PAGER") {
        Some(pager) if pager.is_empty() => return false,
        Some(pager) => {
            let mut shell = Command::new("sh");
            shell.arg("-c").arg(pager);
            shell
        }
        None => Command::new("less"),
    };
    // The user's own options come last, and win. Without R, less would spell the colours out.
    command.env("LESS", format!("{LESS} {}", env::var("LESS").unwrap_or_default()).trim_end());
    // Whoever may run busdctl through sudo is not thereby meant to have root's shell.
    if env::var_os("SUDO_UID").is_some() {
        command.env("LESSSECURE", "1");
    }
    let Ok(mut pager) = command.stdin(Stdio::piped()).spawn() else { return false };
    // The reader may quit before the end.
    let _ = pager.stdin.take().map(|mut input| input.write_all(text.as_bytes()));
    // These two are the shell's word that it could not run the pager.
    pager.wait().is_ok_and(|status| !matches!(status.code(), Some(126 | 127)))
}
