//! The ways in which a message can be invalid.

use crate::frame::BadFrame;
use core::fmt;

/// Why a message is invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Fault {
    /// Only in the kernel, and no verdict: the steps ran out.
    Budget,
    ByteOrder,
    TooLong,
    Length,
    Version,
    Type,
    Serial,
    FieldCode,
    FieldType,
    FieldTwice,
    FieldMissing,
    Local,
    Padding,
    Truncated,
    Surplus,
    Boolean,
    ArrayLength,
    ArrayTooLong,
    Depth,
    Terminator,
    Text,
    Signature,
    VariantSignature,
    Path,
    Interface,
    Member,
    ErrorName,
    BusName,
}

impl From<BadFrame> for Fault {
    #[inline(always)]
    fn from(bad: BadFrame) -> Self {
        match bad {
            BadFrame::ByteOrder => Self::ByteOrder,
            BadFrame::TooLong => Self::TooLong,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Budget => "it takes too many steps to validate",
            Self::ByteOrder => "the byte-order mark is neither 'l' nor 'B'",
            Self::TooLong => "it is too long: a message may have 128 MiB, and its header 64 MiB",
            Self::Length => "its length is not the one in its header",
            Self::Version => "the protocol version is not 1",
            Self::Type => "the message type is 0",
            Self::Serial => "a serial is 0",
            Self::FieldCode => "a header field has the code 0",
            Self::FieldType => "a header field has the wrong type",
            Self::FieldTwice => "a header field appears twice",
            Self::FieldMissing => "a header field that its type requires is missing",
            Self::Local => "it uses the reserved path or interface org.freedesktop.DBus.Local",
            Self::Padding => "padding is not zero",
            Self::Truncated => "a value runs past the end of the header or body",
            Self::Surplus => "the body is longer than its signature says",
            Self::Boolean => "a boolean is neither 0 nor 1",
            Self::ArrayLength => "an array's length does not fit its elements",
            Self::ArrayTooLong => "an array is longer than 64 MiB",
            Self::Depth => "containers are nested too deeply",
            Self::Terminator => "a string does not end in NUL",
            Self::Text => "a string is not UTF-8, or holds a NUL",
            Self::Signature => "a signature is malformed",
            Self::VariantSignature => "a variant's signature is not one complete type",
            Self::Path => "an object path is malformed",
            Self::Interface => "the interface name is malformed",
            Self::Member => "the member name is malformed",
            Self::ErrorName => "the error name is malformed",
            Self::BusName => "a bus name is malformed",
        })
    }
}

impl core::error::Error for Fault {}

/// Fails with `fault` unless `holds`.
#[inline(always)]
pub(super) fn require(holds: bool, fault: Fault) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault) }
}
