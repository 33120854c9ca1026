//! Whole configurations, loaded on a machine that is a temporary directory.

mod elements;
mod includes;
mod policy;
mod reloads;
mod services;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::{Address, Config, Host, Reader, Source};

const DENY: &str = "<busconfig>\n<policy user='root'>\n<deny own='a.b'/></policy></busconfig>";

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

    /// Its environment's values are written with `@` for the machine's directory.
    fn host(&self, environment: &[(&str, &str)]) -> Host {
        let root = self.0.path();
        let variable =
            |&(name, value): &(&str, &str)| (name.into(), value.replace('@', root.to_str().unwrap()).into());
        Host { root: root.into(), environment: environment.iter().map(variable).collect(), ..Host::this() }
    }

    /// Loads `content` as bus.conf. The paths in errors and warnings are relative to the machine.
    fn load_on(&self, host: &Host, content: impl AsRef<[u8]>) -> Result<Config, String> {
        self.write("bus.conf", content);
        let source = Source::read(&self.path("bus.conf")).unwrap();
        let config = Reader::read(&source, host, None).map_err(|error| self.relative(error))?;
        Ok(Config { warnings: config.warnings.iter().map(|text| self.relative(text)).collect(), ..config })
    }

    fn load_file(&self, content: impl AsRef<[u8]>) -> Result<Config, String> {
        self.load_on(&self.host(&[]), content)
    }

    /// Loads `elements`, which stand from line 2 on.
    fn load(&self, elements: &str) -> Result<Config, String> {
        self.load_file(format!("<busconfig>\n{elements}</busconfig>"))
    }

    fn relative(&self, text: impl ToString) -> String {
        text.to_string().replace(self.path("").to_str().unwrap(), "")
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

/// Each warning starts with its place, and holds its cause.
#[track_caller]
fn assert_warnings(config: &Config, expected: &[(&str, &str)]) {
    assert_eq!(config.warnings.len(), expected.len(), "{:#?}", config.warnings);
    for (warning, (place, cause)) in config.warnings.iter().zip(expected) {
        assert!(warning.starts_with(&format!("{place}: ")) && warning.contains(cause), "{warning}");
    }
}

/// The first alternative of each `<listen>`.
fn addresses(config: &Config) -> Vec<Address> {
    config.listen().unwrap().iter().map(|listen| listen.alternatives[0].clone()).collect()
}
