//! Whole configurations, loaded on a machine that is a temporary directory.

mod elements;
mod includes;
mod policy;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::{Config, Host, Reader, Source};

const SEND: &str = r#"<allow send_destination="*"/>"#;
const RECEIVE: &str = r#"<allow receive_sender="*"/>"#;
const OWN: &str = r#"<allow own="*"/>"#;
const DENY: &str = "<busconfig>\n<policy user='nobody'>\n<deny own='a.b'/></policy></busconfig>";

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Loads `content` as bus.conf. An error's paths are relative to the machine.
    fn load_file(&self, content: impl AsRef<[u8]>) -> Result<Config, String> {
        self.write("bus.conf", content);
        Reader::read(&Source::read(&self.path("bus.conf")).unwrap(), &Host::under(self.0.path()))
            .map_err(|error| error.to_string().replace(self.path("").to_str().unwrap(), ""))
    }

    /// Loads a policy that allows everything, followed by `elements` from line 2 on.
    fn load(&self, elements: &str) -> Result<Config, String> {
        self.load_file(format!(
            "<busconfig><policy context='default'>{SEND}{RECEIVE}{OWN}</policy>\n{elements}</busconfig>"
        ))
    }
}

fn load(elements: &str) -> Result<Config, String> {
    Machine::new().load(elements)
}

#[track_caller]
fn assert_refused(result: Result<Config, String>, place: &str, cause: &str) {
    let error = result.expect_err(cause);
    assert!(error.starts_with(&format!("{place}: ")) && error.contains(cause), "{error}");
}
