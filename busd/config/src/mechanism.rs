//! The `<auth>` element: the ways in which a client may prove who it is.

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::element::Element;

/// A mechanism of authentication.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mechanism {
    External,
    CookieSha1,
    Anonymous,
}

impl Mechanism {
    /// In the order in which dbus-daemon offers them.
    pub const ALL: [Self; 3] = [Self::External, Self::CookieSha1, Self::Anonymous];

    /// Its name in the configuration and in the handshake.
    pub fn name(self) -> &'static str {
        match self {
            Self::External => "EXTERNAL",
            Self::CookieSha1 => "DBUS_COOKIE_SHA1",
            Self::Anonymous => "ANONYMOUS",
        }
    }

    pub(crate) fn read(element: Element) -> Result<Self, Error> {
        let name = element.text()?;
        Self::ALL.into_iter().find(|mechanism| mechanism.name() == name).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            element.error(format!("no mechanism is called {name:?}; write one of: {known}"))
        })
    }
}
