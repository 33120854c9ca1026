//! sd-bus as a [`Client`], with bodies of any shape.

use std::ffi::{CStr, CString, c_char};
use std::io;
use std::ptr::null_mut;

use anyhow::{Result, anyhow};
use busway_load::client::{Client, Member};
use busway_load::value::{Container, Value};

use super::{Bus, Message, library};
use crate::basic::Basic;

impl Client for Bus {
    const LIBRARY: &str = "sd-bus";
    type Message = Message;

    fn open(address: &str) -> Result<Self> {
        Self::connect(address)
    }

    fn emit(&self, signal: Member, body: &[Value]) -> Result<()> {
        self.send(self.new_signal_of(signal)?.write(body)?)
    }

    fn drain(&self) -> Result<()> {
        self.flush()
    }

    fn ask(&self, destination: &CStr, method: Member, body: &[Value]) -> Result<Vec<Value>> {
        Self::body(&self.call(self.new_call_of(destination, method)?.write(body)?)?)
    }

    fn next(&mut self, name: &CStr) -> Result<Message> {
        self.receive(|message| message.is_named(name))
    }

    fn body(message: &Message) -> Result<Vec<Value>> {
        let (mut values, mut code) = (Vec::new(), 0);
        // SAFETY: the message is live, and each output has room for the type that sd-bus has just named.
        unsafe {
            while sd!(sd_bus_message_peek_type(message.0, &raw mut code, null_mut()))? > 0 {
                let [byte] = code.to_ne_bytes();
                if let Some(container) = Container::of(byte) {
                    sd!(sd_bus_message_enter_container(message.0, 0, std::ptr::null()))?;
                    values.push(Value::Container(container, Self::body(message)?));
                    sd!(sd_bus_message_exit_container(message.0))?;
                } else {
                    let mut basic = Basic::EMPTY;
                    sd!(sd_bus_message_read_basic(message.0, code, (&raw mut basic).cast()))?;
                    values.push(basic.value(byte)?);
                }
            }
        }
        Ok(values)
    }

    fn answer(&self, call: &Message, body: &[Value]) -> Result<()> {
        self.send(call.new_reply()?.write(body)?)
    }
}

impl Message {
    fn write(&self, values: &[Value]) -> Result<&Self> {
        for value in values {
            let (code, basic) = (c_char::from_ne_bytes([value.code()]), Basic::of(value));
            // SAFETY: the message is live, and each value, which is copied, has the type named.
            unsafe {
                match value {
                    Value::Container(_, items) => {
                        let contents = CString::new(value.contents())?;
                        sd!(sd_bus_message_open_container(self.0, code, contents.as_ptr()))?;
                        self.write(items)?;
                        sd!(sd_bus_message_close_container(self.0))
                    }
                    Value::Text(text) | Value::Path(text) => {
                        sd!(sd_bus_message_append_basic(self.0, code, text.as_ptr().cast()))
                    }
                    _ => sd!(sd_bus_message_append_basic(self.0, code, (&raw const basic).cast())),
                }
            }?;
        }
        Ok(self)
    }

    pub fn is_named(&self, name: &CStr) -> Result<bool> {
        // SAFETY: the message is live, and its member is null or a C string in it.
        unsafe {
            let member = (library()?.sd_bus_message_get_member)(self.0);
            Ok(!member.is_null() && CStr::from_ptr(member) == name)
        }
    }

    /// Empty if it has none.
    pub fn path(&self) -> Result<&CStr> {
        // SAFETY: the message is live, and its path is null or a C string in it, which the result borrows.
        unsafe {
            let path = (library()?.sd_bus_message_get_path)(self.0);
            Ok(if path.is_null() { c"" } else { CStr::from_ptr(path) })
        }
    }
}
