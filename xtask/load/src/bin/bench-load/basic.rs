//! Values other than containers, as sd-bus and libdbus hand them over.
#![allow(unsafe_code)]

use std::ffi::CStr;

use anyhow::{Result, bail};
use busway_load::value::Value;

use crate::dynamic::Text;

/// Room for any of them.
#[repr(C)]
pub union Basic {
    text: Text,
    number: u32,
    real: f64,
}

impl Basic {
    pub const EMPTY: Self = Self { real: 0.0 };

    /// A string stays in `value`.
    pub fn of(value: &Value) -> Self {
        match *value {
            Value::Text(ref text) | Value::Path(ref text) => Self { text: text.as_ptr() },
            Value::Number(number) => Self { number },
            Value::Real(real) => Self { real },
            Value::Container(..) => Self::EMPTY,
        }
    }

    /// # Safety
    ///
    /// It holds a value of the type `code`, and a string's message is still live.
    pub unsafe fn value(&self, code: u8) -> Result<Value> {
        // SAFETY: as the caller promises.
        Ok(unsafe {
            match code {
                b's' => Value::Text(CStr::from_ptr(self.text).into()),
                b'o' => Value::Path(CStr::from_ptr(self.text).into()),
                b'u' => Value::Number(self.number),
                b'd' => Value::Real(self.real),
                _ => bail!("no load sends the type {}", char::from(code)),
            }
        })
    }
}
