//! Message bodies in a form that belongs to no client library, so that all of them send and check the same.

use std::ffi::CString;

use anyhow::Result;

#[derive(Clone, PartialEq)]
pub enum Value {
    Text(CString),
    Path(CString),
    Number(u32),
    Real(f64),
    Container(Container, Vec<Value>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    /// An empty one is of strings.
    Array,
    Entry,
    Variant,
}

impl Value {
    pub fn text(text: &str) -> Result<Self> {
        Ok(Self::Text(CString::new(text)?))
    }

    pub fn variant(value: Self) -> Self {
        Self::Container(Container::Variant, vec![value])
    }

    pub fn dictionary(entries: impl IntoIterator<Item = (Self, Self)>) -> Self {
        let entry = |(key, value)| Self::Container(Container::Entry, vec![key, value]);
        Self::Container(Container::Array, entries.into_iter().map(entry).collect())
    }

    /// Its type, as sd-bus and libdbus name it.
    pub fn code(&self) -> u8 {
        match self {
            Self::Text(_) => b's',
            Self::Path(_) => b'o',
            Self::Number(_) => b'u',
            Self::Real(_) => b'd',
            Self::Container(Container::Array, _) => b'a',
            Self::Container(Container::Entry, _) => b'e',
            Self::Container(Container::Variant, _) => b'v',
        }
    }

    pub fn signature(&self) -> String {
        match self {
            Self::Container(Container::Array, _) => format!("a{}", self.contents()),
            Self::Container(Container::Entry, _) => format!("{{{}}}", self.contents()),
            _ => char::from(self.code()).into(),
        }
    }

    /// The signature of what a container holds.
    pub fn contents(&self) -> String {
        match self {
            Self::Container(Container::Array, items) => items.first().map_or("s".into(), Self::signature),
            Self::Container(_, items) => items.iter().map(Self::signature).collect(),
            _ => String::new(),
        }
    }

    /// Where it ends on the wire, if what comes before it ends at `offset`.
    fn end(&self, offset: usize) -> usize {
        let word = offset.next_multiple_of(4) + 4;
        match self {
            Self::Text(text) | Self::Path(text) => word + text.count_bytes() + 1,
            Self::Number(_) => word,
            Self::Real(_) => offset.next_multiple_of(8) + 8,
            Self::Container(container, items) => {
                let start = match container {
                    Container::Array => word,
                    Container::Entry => offset.next_multiple_of(8),
                    Container::Variant => offset + self.contents().len() + 2,
                };
                items.iter().fold(start, |offset, item| item.end(offset))
            }
        }
    }
}

impl Container {
    /// The one with this [`Value::code`].
    pub fn of(code: u8) -> Option<Self> {
        match code {
            b'a' => Some(Self::Array),
            b'e' => Some(Self::Entry),
            b'v' => Some(Self::Variant),
            _ => None,
        }
    }
}

/// A body's bytes on the wire.
pub fn size(body: &[Value]) -> usize {
    body.iter().fold(0, |offset, value| value.end(offset))
}
