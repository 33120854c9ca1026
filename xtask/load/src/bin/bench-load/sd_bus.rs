//! The few calls of sd-bus that the load needs.
//!
//! A [`Bus`] or [`Message`] owns one reference to a live object, and stays on its thread.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::ptr::{null, null_mut};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use busway_load::client::Member;
use busway_load::properties::CHANGED;

use crate::dynamic::{Object, Text, library};

pub const NAME: &CStr = c"org.busway.Load";
const PATH: &CStr = c"/org/busway/Load";
const METHOD: &CStr = c"Echo";
pub const SIGNAL: &CStr = c"Tick";

type Handler = unsafe extern "C" fn(Object, *mut c_void, Object) -> c_int;

#[repr(C)]
struct Id128([u64; 2]);

library! {
    "libsystemd.so.0" in "libsystemd0";
    fn sd_bus_new(*mut Object) -> c_int;
    fn sd_bus_set_address(Object, Text) -> c_int;
    fn sd_bus_set_bus_client(Object, c_int) -> c_int;
    fn sd_bus_set_fd(Object, c_int, c_int) -> c_int;
    fn sd_bus_set_server(Object, c_int, Id128) -> c_int;
    fn sd_bus_start(Object) -> c_int;
    fn sd_bus_get_unique_name(Object, *mut Text) -> c_int;
    fn sd_bus_match_signal(Object, *mut Object, Text, Text, Text, Text, Option<Handler>, *mut c_void) -> c_int;
    fn sd_bus_send(Object, Object, *mut u64) -> c_int;
    fn sd_bus_call(Object, Object, u64, Object, *mut Object) -> c_int;
    fn sd_bus_process(Object, *mut Object) -> c_int;
    fn sd_bus_wait(Object, u64) -> c_int;
    fn sd_bus_flush(Object) -> c_int;
    fn sd_bus_flush_close_unref(Object) -> Object;
    fn sd_bus_message_new_method_call(Object, *mut Object, Text, Text, Text, Text) -> c_int;
    fn sd_bus_message_new_method_return(Object, *mut Object) -> c_int;
    fn sd_bus_message_new_signal(Object, *mut Object, Text, Text, Text) -> c_int;
    fn sd_bus_message_append_basic(Object, c_char, *const c_void) -> c_int;
    fn sd_bus_message_append_array(Object, c_char, *const c_void, usize) -> c_int;
    fn sd_bus_message_read_basic(Object, c_char, *mut c_void) -> c_int;
    fn sd_bus_message_read_array(Object, c_char, *mut *const c_void, *mut usize) -> c_int;
    fn sd_bus_message_open_container(Object, c_char, Text) -> c_int;
    fn sd_bus_message_close_container(Object) -> c_int;
    fn sd_bus_message_peek_type(Object, *mut c_char, *mut Text) -> c_int;
    fn sd_bus_message_enter_container(Object, c_char, Text) -> c_int;
    fn sd_bus_message_exit_container(Object) -> c_int;
    fn sd_bus_message_get_member(Object) -> Text;
    fn sd_bus_message_get_path(Object) -> Text;
    fn sd_bus_message_skip(Object, Text) -> c_int;
    fn sd_bus_message_get_errno(Object) -> c_int;
    fn sd_bus_message_get_reply_cookie(Object, *mut u64) -> c_int;
    fn sd_bus_message_is_method_call(Object, Text, Text) -> c_int;
    fn sd_bus_message_is_signal(Object, Text, Text) -> c_int;
    fn sd_bus_message_unref(Object) -> Object;
}

/// Opens libsystemd now, so that no measurement includes that.
pub fn load() -> Result<()> {
    library().map(drop)
}

/// Calls a function that returns a negative errno on failure.
macro_rules! sd {
    ($name:ident($($argument:expr),*)) => {
        match (library()?.$name)($($argument),*) {
            errno @ ..0 => Err(anyhow!("{}: {}", stringify!($name), io::Error::from_raw_os_error(-errno))),
            result => Ok(result),
        }
    };
}

// After the macro, which it uses.
mod client;

pub struct Bus(Object);

impl Bus {
    fn new() -> Result<Self> {
        let mut bus = Self(null_mut());
        // SAFETY: it writes one pointer.
        unsafe { sd!(sd_bus_new(&raw mut bus.0)) }?;
        Ok(bus)
    }

    /// Connects to a bus, and waits for the reply to Hello.
    pub fn connect(address: &str) -> Result<Self> {
        let (bus, address, mut name) = (Self::new()?, CString::new(address)?, null());
        // SAFETY: the bus is live, the address is a C string that is copied, and `name` takes one pointer.
        unsafe {
            sd!(sd_bus_set_address(bus.0, address.as_ptr()))?;
            sd!(sd_bus_set_bus_client(bus.0, 1))?;
            sd!(sd_bus_start(bus.0))?;
            sd!(sd_bus_get_unique_name(bus.0, &raw mut name))?;
        }
        Ok(bus)
    }

    /// One end of a connection without a bus.
    pub fn direct(socket: OwnedFd, is_server: bool) -> Result<Self> {
        let (bus, socket) = (Self::new()?, socket.into_raw_fd());
        // SAFETY: the bus is live, and becomes the descriptor's only owner.
        unsafe {
            sd!(sd_bus_set_fd(bus.0, socket, socket))?;
            sd!(sd_bus_set_server(bus.0, is_server.into(), Id128([is_server.into(); 2])))?;
            sd!(sd_bus_start(bus.0))?;
        }
        Ok(bus)
    }

    pub fn subscribe(&self, member: &CStr) -> Result<()> {
        let (path, interface, member) = (PATH.as_ptr(), NAME.as_ptr(), member.as_ptr());
        // SAFETY: the bus is live, the names are C strings, and the slot, sender and handler may be null.
        unsafe {
            sd!(sd_bus_match_signal(self.0, null_mut(), null(), path, interface, member, None, null_mut()))
        }
        .map(drop)
    }

    pub fn new_call(&self, name: &CStr) -> Result<Message> {
        self.new_call_of(name, Member { path: PATH, interface: name, name: METHOD })
    }

    fn new_call_of(&self, destination: &CStr, method: Member) -> Result<Message> {
        let mut call = Message(null_mut());
        let [to, path, interface, name] =
            [destination, method.path, method.interface, method.name].map(CStr::as_ptr);
        // SAFETY: the bus is live, the names are C strings, and it writes one pointer.
        unsafe { sd!(sd_bus_message_new_method_call(self.0, &raw mut call.0, to, path, interface, name)) }?;
        Ok(call)
    }

    pub fn new_signal(&self) -> Result<Message> {
        self.new_signal_of(Member { path: PATH, interface: NAME, name: SIGNAL })
    }

    /// A PropertiesChanged, as far as its first argument.
    pub fn new_change(&self) -> Result<Message> {
        self.new_signal_of(CHANGED)?.with_text(NAME)
    }

    fn new_signal_of(&self, member: Member) -> Result<Message> {
        let mut signal = Message(null_mut());
        let [path, interface, name] = [member.path, member.interface, member.name].map(CStr::as_ptr);
        // SAFETY: the bus is live, the names are C strings, and it writes one pointer.
        unsafe { sd!(sd_bus_message_new_signal(self.0, &raw mut signal.0, path, interface, name)) }?;
        Ok(signal)
    }

    pub fn send(&self, message: &Message) -> Result<()> {
        // Unless asked for its serial, sd-bus marks a call as wanting no reply.
        let mut serial = 0;
        // SAFETY: both objects are live, and it writes one number.
        unsafe { sd!(sd_bus_send(self.0, message.0, &raw mut serial)) }.map(drop)
    }

    /// Sends a call, and waits for its reply.
    pub fn call(&self, call: &Message) -> Result<Message> {
        let mut reply = Message(null_mut());
        // SAFETY: both objects are live, the error may be null, and it writes one pointer.
        unsafe { sd!(sd_bus_call(self.0, call.0, 0, null_mut(), &raw mut reply.0)) }?;
        Ok(reply)
    }

    /// Waits for the next message that is `wanted`.
    pub fn receive(&self, wanted: impl Fn(&Message) -> Result<bool>) -> Result<Message> {
        self.receive_until(None, wanted)?.context("no message came")
    }

    /// The same, but gives up at the deadline.
    pub fn receive_until(
        &self,
        deadline: Option<Instant>,
        wanted: impl Fn(&Message) -> Result<bool>,
    ) -> Result<Option<Message>> {
        loop {
            let mut message = Message(null_mut());
            // SAFETY: the bus is live, and it writes one pointer, which may be null.
            if unsafe { sd!(sd_bus_process(self.0, &raw mut message.0)) }? == 0 {
                let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
                let micros = left.map_or(Ok(u64::MAX), |left| left.as_micros().try_into())?;
                // SAFETY: the bus is live.
                if unsafe { sd!(sd_bus_wait(self.0, micros)) }? == 0 && deadline.is_some() {
                    return Ok(None);
                }
            } else if !message.0.is_null() && wanted(&message)? {
                return Ok(Some(message));
            }
        }
    }

    pub fn flush(&self) -> Result<()> {
        // SAFETY: the bus is live.
        unsafe { sd!(sd_bus_flush(self.0)) }.map(drop)
    }
}

impl Drop for Bus {
    fn drop(&mut self) {
        if let Ok(library) = library() {
            // SAFETY: this gives up our one reference, and null is allowed.
            unsafe { (library.sd_bus_flush_close_unref)(self.0) };
        }
    }
}

/// A message whose body is a number and an array of bytes.
pub struct Message(Object);

impl Message {
    const NUMBER: c_char = c_char::from_ne_bytes(*b"u");
    const TEXT: c_char = c_char::from_ne_bytes(*b"s");
    const BYTE: c_char = c_char::from_ne_bytes(*b"y");

    pub fn new_reply(&self) -> Result<Self> {
        let mut reply = Self(null_mut());
        // SAFETY: the call is live, and it writes one pointer.
        unsafe { sd!(sd_bus_message_new_method_return(self.0, &raw mut reply.0)) }?;
        Ok(reply)
    }

    fn with_text(self, text: &CStr) -> Result<Self> {
        // SAFETY: the message is live, and the text is a C string that is copied.
        unsafe { sd!(sd_bus_message_append_basic(self.0, Self::TEXT, text.as_ptr().cast())) }?;
        Ok(self)
    }

    pub fn append(&self, number: u32, bytes: &[u8]) -> Result<()> {
        // SAFETY: the message is live, and the values, which are copied, have the types and size named.
        unsafe {
            sd!(sd_bus_message_append_basic(self.0, Self::NUMBER, (&raw const number).cast()))?;
            sd!(sd_bus_message_append_array(self.0, Self::BYTE, bytes.as_ptr().cast(), bytes.len()))?;
        }
        Ok(())
    }

    pub fn read(&self) -> Result<(u32, &[u8])> {
        let (mut number, mut bytes, mut len) = (0_u32, null(), 0);
        // SAFETY: the message is live, and each output has the type named. The array lies in the message,
        // which a successful read proves sealed, and which the result borrows.
        unsafe {
            if let errno @ 1.. = sd!(sd_bus_message_get_errno(self.0))? {
                bail!("the reply is an error: {}", io::Error::from_raw_os_error(errno));
            }
            sd!(sd_bus_message_read_basic(self.0, Self::NUMBER, (&raw mut number).cast()))?;
            sd!(sd_bus_message_read_array(self.0, Self::BYTE, &raw mut bytes, &raw mut len))?;
            Ok((number, if len == 0 { &[] } else { std::slice::from_raw_parts(bytes.cast(), len) }))
        }
    }

    pub fn is_call(&self) -> Result<bool> {
        // SAFETY: the message is live, and the member is a C string, and the interface may be null.
        Ok(unsafe { sd!(sd_bus_message_is_method_call(self.0, null(), METHOD.as_ptr())) }? > 0)
    }

    pub fn is_signal(&self) -> Result<bool> {
        // SAFETY: the message is live, and the names are C strings.
        Ok(unsafe { sd!(sd_bus_message_is_signal(self.0, NAME.as_ptr(), SIGNAL.as_ptr())) }? > 0)
    }

    /// If it is one, this passes over its first argument.
    pub fn is_change(&self) -> Result<bool> {
        // SAFETY: the message is live, and the names and the type are C strings.
        unsafe {
            Ok(sd!(sd_bus_message_is_signal(self.0, CHANGED.interface.as_ptr(), CHANGED.name.as_ptr()))? > 0
                && sd!(sd_bus_message_skip(self.0, c"s".as_ptr()))? > 0)
        }
    }

    pub fn is_reply(&self) -> Result<bool> {
        let mut serial = 0;
        // SAFETY: the message is live, and it writes one number.
        Ok(unsafe { (library()?.sd_bus_message_get_reply_cookie)(self.0, &raw mut serial) } >= 0)
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if let Ok(library) = library() {
            // SAFETY: this gives up our one reference, and null is allowed.
            unsafe { (library.sd_bus_message_unref)(self.0) };
        }
    }
}
