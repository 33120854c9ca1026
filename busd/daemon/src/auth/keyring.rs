//! The keyring of DBUS_COOKIE_SHA1, which all of a user's buses share. Everything here blocks.
//!
//! The file is only ever replaced whole, under the specification's lock, so reading needs no lock. A key is
//! handed out for five minutes and kept for two more, which leaves its last client time to read it.

use super::cookie::{CONTEXT, Cookie};
use crate::sys;
use anyhow::{Context, Result, ensure};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const FRESH_SECONDS: u64 = 5 * 60;
const KEPT_SECONDS: u64 = 7 * 60;
/// How far ahead the clock of another machine that shares the home directory may be.
const SKEW_SECONDS: u64 = 5 * 60;
/// libdbus reads no more.
const MAX_KEYS: usize = 256;

/// A lock that lasts for all these attempts was left by a process that died.
const LOCK_ATTEMPTS: u32 = 32;
const LOCK_PAUSE: Duration = Duration::from_millis(250);

#[derive(PartialEq, Eq)]
pub struct Key {
    id: u32,
    created: u64,
    secret: String,
}

/// Finds a fresh key in `directory`, or adds one.
pub fn cookie(directory: &Path) -> Result<Cookie> {
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    let Key { id, secret, .. } = fresh_key(directory, now, LOCK_PAUSE)?;
    Ok(Cookie::new(id, secret, sys::random()?))
}

pub fn fresh_key(directory: &Path, now: u64, lock_pause: Duration) -> Result<Key> {
    match DirBuilder::new().mode(0o700).create(directory) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    let metadata = fs::metadata(directory)?;
    ensure!(
        metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o066 == 0,
        "it is not private; give it to the bus's user, with mode 700"
    );

    let file = directory.join(CONTEXT);
    let is_fresh = |key: &Key| now.saturating_sub(key.created) < FRESH_SECONDS;
    if let Some(key) = read(&file, now)?.into_iter().find(is_fresh) {
        return Ok(key);
    }
    let _lock = Lock::take(file.with_extension("lock"), lock_pause).context("cannot lock it")?;
    let mut keys = read(&file, now)?;
    if let Some(added_meanwhile) = keys.iter().position(is_fresh) {
        return Ok(keys.swap_remove(added_meanwhile));
    }
    keys.truncate(MAX_KEYS - 1);
    let id = loop {
        // libdbus reads it as a signed number.
        let id = u32::from_ne_bytes(sys::random()?) >> 1;
        if keys.iter().all(|key| key.id != id) {
            break id;
        }
    };
    let key = Key { id, created: now, secret: hex::encode(sys::random::<24>()?) };
    write(&file, keys.iter().chain([&key])).context("cannot add a key")?;
    Ok(key)
}

/// The keys that are well-formed and have not expired.
fn read(file: &Path, now: u64) -> io::Result<Vec<Key>> {
    let text = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        text => text?,
    };
    let is_kept = |key: &Key| (now.saturating_sub(KEPT_SECONDS)..=now + SKEW_SECONDS).contains(&key.created);
    Ok(String::from_utf8_lossy(&text).lines().filter_map(parse).filter(is_kept).take(MAX_KEYS).collect())
}

fn parse(line: &str) -> Option<Key> {
    let [id, created, secret] = line.split_ascii_whitespace().collect::<Vec<_>>()[..] else { return None };
    Some(Key {
        id: id.parse::<i32>().ok()?.try_into().ok()?,
        created: created.parse().ok()?,
        secret: hex::encode(hex::decode(secret).ok()?),
    })
}

fn write<'a>(file: &Path, keys: impl Iterator<Item = &'a Key>) -> io::Result<()> {
    let text: String = keys.map(|Key { id, created, secret }| format!("{id} {created} {secret}\n")).collect();
    let draft = file.with_extension(hex::encode(sys::random::<8>()?));
    let written = create(&draft)?.write_all(text.as_bytes()).and_then(|()| fs::rename(&draft, file));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

struct Lock(PathBuf);

impl Lock {
    fn take(path: PathBuf, pause: Duration) -> io::Result<Self> {
        for _ in 0..LOCK_ATTEMPTS {
            match create(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => std::thread::sleep(pause),
                outcome => return outcome.map(|_| Self(path)),
            }
        }
        fs::remove_file(&path)?;
        create(&path).map(|_| Self(path))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::PermissionsExt;
    use tempfile::{TempDir, tempdir};

    const NOW: u64 = 1_000_000;

    fn keyring(text: &str) -> TempDir {
        let directory = tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o700)).unwrap();
        fs::write(directory.path().join(CONTEXT), text).unwrap();
        directory
    }

    fn id_at(directory: &Path, now: u64) -> u32 {
        fresh_key(directory, now, Duration::ZERO).unwrap().id
    }

    fn ids(directory: &Path) -> Vec<u32> {
        let text = fs::read_to_string(directory.join(CONTEXT)).unwrap();
        text.lines().map(|line| parse(line).unwrap().id).collect()
    }

    #[test]
    fn a_new_keyring_is_private() {
        let home = tempdir().unwrap();
        let directory = home.path().join("keyrings");
        assert_eq!([id_at(&directory, NOW)], ids(&directory)[..]);
        let modes =
            [directory.join(CONTEXT), directory].map(|path| fs::metadata(path).unwrap().mode() & 0o777);
        assert_eq!(modes, [0o600, 0o700]);
    }

    #[test]
    fn a_key_serves_for_five_minutes_and_outlives_its_successor_s_birth() {
        let directory = keyring(&format!("1 {NOW} c0ffee\n"));
        assert_eq!(id_at(directory.path(), NOW + 299), 1);
        let second = id_at(directory.path(), NOW + 300);
        assert_eq!(ids(directory.path()), [1, second]);
        let third = id_at(directory.path(), NOW + 600);
        assert_eq!(ids(directory.path()), [second, third]);
    }

    #[test]
    fn broken_lines_and_keys_from_the_future_are_dropped() {
        let directory = keyring(&format!("1 {NOW}\n-2 {NOW} aa\n3 {NOW} xy\n\n4 {} aa\n", NOW + 301));
        assert_eq!([id_at(directory.path(), NOW)], ids(directory.path())[..]);
    }

    #[test]
    fn an_abandoned_lock_is_broken_and_nothing_is_left_behind() {
        let directory = keyring("");
        fs::write(directory.path().join("org_freedesktop_general.lock"), "").unwrap();
        id_at(directory.path(), NOW);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }

    #[test]
    fn a_keyring_that_others_can_read_is_not_used() {
        let directory = keyring(&format!("1 {NOW} c0ffee\n"));
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o750)).unwrap();
        assert!(cookie(directory.path()).unwrap_err().to_string().contains("not private"));
    }
}
