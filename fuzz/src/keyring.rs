//! Whatever the keyring's file holds, a cookie is found or made, and the file still has it afterwards.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use busway_daemon::parsers::fresh_key;

use crate::{Target, directory_with};

pub const TARGET: Target = Target { name: "keyring", check, seeds };

const FILE: &str = "org_freedesktop_general";

fn check(input: &[u8]) -> bool {
    let directory = directory_with(FILE, input);
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o700)).unwrap();
    let key = || fresh_key(directory.path(), 1000, Duration::ZERO).unwrap();
    assert!(key() == key());
    fs::read(directory.path().join(FILE)).unwrap() == input
}

fn seeds() -> Vec<Vec<u8>> {
    crate::texts(&["1 1000 c0ffee\n", "1 600 aa\r\n 2 990 BB \r\n3 9999 cc\r\n"])
}
