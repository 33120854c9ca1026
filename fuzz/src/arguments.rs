//! What `busdctl` accepts as a signature and its values makes a message that the bus accepts.
//!
//! An input is the words of a command line, each on a line.

use zbus::Message;

use crate::validator::Judge;
use crate::{Target, words};

pub const TARGET: Target = Target { name: "arguments", check, seeds };

fn check(input: &[u8]) -> bool {
    let Some(text) = str::from_utf8(input).ok().filter(|text| !text.contains('\0')) else { return false };
    let words: Vec<_> = text.split('\n').map(String::from).collect();
    let Ok(body) = words::body(&words[0], &words[1..]) else { return false };
    let Ok(message) = Message::method_call("/", "A").build(&body) else { return false };
    Judge::new().verdict(message.data()).unwrap();
    true
}

fn seeds() -> Vec<Vec<u8>> {
    crate::texts(&[
        "ybnqiuxtd\n0x10\nyes\n-1\n017\n0b1\n0o7\n-9\n9\n0.5",
        "sogas\né\n/a/b\na{sv}\n2\nc\nd",
        "a{sv}(iav)\n1\nkey\nv\n(s)\ntext\n7\n1\nai\n0",
    ])
}
