//! `<pidfile>`. It is written before any socket is replaced, so that a second bus leaves the first alone.

use anyhow::{Context, Result, bail};
use rustix::io::Errno;
use rustix::process::{Pid, getpid, test_kill_process};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};

#[derive(Debug)]
pub struct PidFile(pub PathBuf);

impl PidFile {
    /// The file of an earlier program of this process.
    pub fn adopt(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn create(path: &Path) -> Result<Self> {
        let create = || {
            remove_stale(path)?;
            let path = path::absolute(path)?;
            let mut file = File::options().write(true).create_new(true).mode(0o644).open(&path)?;
            let made = Self(path);
            file.write_all(format!("{}\n", std::process::id()).as_bytes())?;
            anyhow::Ok(made)
        };
        create().with_context(|| format!("cannot write the pid file {path:?}"))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        // A bus that has changed its user may not be allowed to. The next one finds the file stale.
        let _ = fs::remove_file(&self.0);
    }
}

fn remove_stale(path: &Path) -> Result<()> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        text => text?,
    };
    match text.trim().parse().ok().filter(|&pid| pid > 0).and_then(Pid::from_raw) {
        // A container's bus has the same pid at every start.
        Some(pid) if pid == getpid() || test_kill_process(pid) == Err(Errno::SRCH) => {}
        Some(pid) => bail!(
            "it names process {}, which is running; if that is no bus, remove the file",
            pid.as_raw_pid()
        ),
        None if text.is_empty() => {}
        None => bail!("it holds something else than a process id; remove it or choose another path"),
    }
    Ok(fs::remove_file(path)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_file_is_replaced_and_goes_with_the_bus() {
        let directory = tempfile::tempdir().unwrap();
        let (path, ours) = (directory.path().join("pid"), format!("{}\n", std::process::id()));
        for stale in ["", "2147483647\n", &ours] {
            fs::write(&path, stale).unwrap();
            let file = PidFile::create(&path).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), ours);
            drop(file);
            assert!(!path.exists());
        }
    }

    #[test]
    fn a_running_process_s_file_and_a_stranger_are_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("pid");
        for (text, cause) in
            [("1\n", "which is running"), ("-1", "something else"), ("notes", "something else")]
        {
            fs::write(&path, text).unwrap();
            assert!(format!("{:#}", PidFile::create(&path).unwrap_err()).contains(cause), "{text}");
            assert_eq!(fs::read_to_string(&path).unwrap(), text);
        }
    }
}
