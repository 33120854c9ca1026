//! What a load needs of a client library.

use std::ffi::CStr;

use anyhow::{Result, ensure};

use crate::value::Value;

/// A method or signal of an object.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub path: &'a CStr,
    pub interface: &'a CStr,
    pub name: &'a CStr,
}

/// A connection to a bus.
pub trait Client: Sized {
    /// How the kinds of load that use it begin.
    const LIBRARY: &str;
    type Message;

    fn open(address: &str) -> Result<Self>;
    /// The same, for a party that will call [`Client::next`].
    fn open_to_receive(address: &str) -> Result<Self> {
        Self::open(address)
    }
    fn emit(&self, signal: Member, body: &[Value]) -> Result<()>;
    /// Waits until all that was sent has left.
    fn drain(&self) -> Result<()>;
    /// Calls a method, and returns the reply's body.
    fn ask(&self, destination: &CStr, method: Member, body: &[Value]) -> Result<Vec<Value>>;
    /// Waits for the next call or signal of this name.
    fn next(&mut self, name: &CStr) -> Result<Self::Message>;
    fn body(message: &Self::Message) -> Result<Vec<Value>>;
    fn answer(&self, call: &Self::Message, body: &[Value]) -> Result<()>;

    fn add_match(&self, rule: &str) -> Result<()> {
        self.ask_driver(c"AddMatch", &[Value::text(rule)?]).map(drop)
    }

    /// Takes a name, even from an earlier run's owner whom the bus has not yet buried.
    fn take_name(&self, name: &CStr) -> Result<()> {
        const ALLOW_REPLACEMENT_AND_REPLACE: Value = Value::Number(0b11);
        const PRIMARY_OWNER: Value = Value::Number(1);
        let reply =
            self.ask_driver(c"RequestName", &[Value::Text(name.into()), ALLOW_REPLACEMENT_AND_REPLACE])?;
        ensure!(reply == [PRIMARY_OWNER], "{name:?} has another owner");
        Ok(())
    }

    fn ask_driver(&self, name: &CStr, body: &[Value]) -> Result<Vec<Value>> {
        const DRIVER: &CStr = c"org.freedesktop.DBus";
        self.ask(DRIVER, Member { path: c"/org/freedesktop/DBus", interface: DRIVER, name }, body)
    }
}
