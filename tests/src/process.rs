//! Child processes. None outlives its handle, and no wait for one outlasts the deadline.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use tempfile::NamedTempFile;

use crate::env::deadline;

/// Whether `fd` gets ready within `time`.
pub(crate) fn ready(fd: impl AsFd, events: PollFlags, time: Duration) -> bool {
    let time = Timespec::try_from(time).unwrap();
    retry_on_intr(|| poll(&mut [PollFd::new(&fd, events)], Some(&time))).expect("poll") > 0
}

/// Waits for a state that no event announces.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() <= deadline(), "gave up waiting until {what}");
        std::thread::sleep((start.elapsed() / 4).min(Duration::from_millis(100)));
    }
}

/// Runs `work` on a thread of its own, which may change its CPUs, user or capabilities, and so its children's.
pub fn on_a_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub struct Process {
    child: Child,
    program: String,
    stdout: BufReader<ChildStdout>,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self:?}");
        self.stdout
    }
}

/// Runs a program to its end.
pub fn run(command: &mut Command) -> Output {
    Process::spawn(command).finish()
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let program = command.get_program().to_string_lossy().into_owned();
        let stderr = NamedTempFile::new().expect("a temporary file");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(stderr.as_file().try_clone().unwrap());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Self { child, program, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("waitpid").is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once a child is reaped, its id may be another process's.
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("kill");
        }
    }

    /// What the program has written to its standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.stderr.path()).unwrap()).into_owned()
    }

    /// Whether some of the standard output, or its end, is there to read.
    pub fn has_output(&self) -> bool {
        !self.stdout.buffer().is_empty() || ready(self.stdout.get_ref(), PollFlags::IN, Duration::ZERO)
    }

    #[track_caller]
    fn await_output(&self) {
        let ready = self.has_output() || ready(self.stdout.get_ref(), PollFlags::IN, deadline());
        assert!(ready, "{} hangs. Its log:\n{}", self.program, self.log());
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let Some(line) = self.next_line() else {
            panic!("{} ended early: {:?}", self.program.clone(), self.finish())
        };
        line
    }

    /// The next line of the standard output, or `None` at its end.
    #[track_caller]
    pub fn next_line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') {
            self.await_output();
            let buffered = self.stdout.fill_buf().unwrap().len() as u64;
            if buffered == 0 {
                return None;
            }
            self.stdout.by_ref().take(buffered).read_until(b'\n', &mut line).unwrap();
        }
        Some(String::from_utf8_lossy(&line[..line.len() - 1]).into_owned())
    }

    /// Whether the program ends before the deadline.
    pub(crate) fn ends(&mut self) -> bool {
        !self.is_running() || {
            let pidfd = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).expect("pidfd_open");
            ready(pidfd, PollFlags::IN, deadline())
        }
    }

    /// Waits for the end of the program and of its output.
    #[track_caller]
    pub fn finish(&mut self) -> Output {
        let mut stdout = Vec::new();
        loop {
            self.await_output();
            let bytes = self.stdout.fill_buf().unwrap();
            let len = bytes.len();
            if len == 0 {
                break;
            }
            stdout.extend_from_slice(bytes);
            self.stdout.consume(len);
        }
        assert!(self.ends(), "{} does not exit. Its log:\n{}", self.program, self.log());
        let status = self.child.wait().expect("waitpid");
        Output { status, stdout: String::from_utf8_lossy(&stdout).into_owned(), stderr: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait();
    }
}
