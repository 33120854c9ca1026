//! A file's bytes as text, without a byte order mark, and whether any had to be replaced.

use std::borrow::Cow;

#[cfg(feature = "encodings")]
use encoding_rs::{Encoding, UTF_8};

#[cfg(feature = "encodings")]
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, malformed) = declared_encoding(bytes).unwrap_or(UTF_8).decode(bytes);
    (text, malformed)
}

#[cfg(not(feature = "encodings"))]
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let text = String::from_utf8_lossy(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
    let malformed = matches!(text, Cow::Owned(_));
    (text, malformed)
}

/// The encoding that an XML declaration names.
#[cfg(feature = "encodings")]
fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let declaration = bytes.trim_ascii_start().strip_prefix(b"<?xml")?.split(|&byte| byte == b'>').next()?;
    let (_, value) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label(value.split(['"', '\'']).nth(1)?.as_bytes()).map(Encoding::output_encoding)
}
