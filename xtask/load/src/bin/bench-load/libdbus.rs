//! libdbus as a [`Client`]. A [`Message`] owns one reference to a live object; a connection lasts as long as its process.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Result, bail, ensure};
use busway_load::client::{Client, Member};
use busway_load::value::{Container, Value};

use crate::basic::Basic;
use crate::dynamic::{Object, Text, library};

const NO_MEMORY: &str = "libdbus has no memory";
const DEFAULT_TIMEOUT: c_int = -1;

/// Room for a DBusMessageIter.
#[derive(Default)]
#[repr(C)]
struct Cursor([u64; 16]);

/// A DBusError. All zeros is one that is not set.
#[derive(Default)]
#[repr(C)]
struct Error {
    name: Text,
    message: Text,
    private: [usize; 2],
}

library! {
    "libdbus-1.so.3" in "libdbus-1-3";
    fn dbus_connection_open_private(Text, *mut Error) -> Object;
    fn dbus_bus_register(Object, *mut Error) -> u32;
    fn dbus_connection_send(Object, Object, *mut u32) -> u32;
    fn dbus_connection_send_with_reply_and_block(Object, Object, c_int, *mut Error) -> Object;
    fn dbus_connection_flush(Object);
    fn dbus_connection_read_write(Object, c_int) -> u32;
    fn dbus_connection_pop_message(Object) -> Object;
    fn dbus_message_new_method_call(Text, Text, Text, Text) -> Object;
    fn dbus_message_new_method_return(Object) -> Object;
    fn dbus_message_new_signal(Text, Text, Text) -> Object;
    fn dbus_message_has_member(Object, Text) -> u32;
    fn dbus_message_unref(Object);
    fn dbus_message_iter_init_append(Object, *mut Cursor);
    fn dbus_message_iter_append_basic(*mut Cursor, c_int, *const c_void) -> u32;
    fn dbus_message_iter_open_container(*mut Cursor, c_int, Text, *mut Cursor) -> u32;
    fn dbus_message_iter_close_container(*mut Cursor, *mut Cursor) -> u32;
    fn dbus_message_iter_init(Object, *mut Cursor) -> u32;
    fn dbus_message_iter_get_arg_type(*mut Cursor) -> c_int;
    fn dbus_message_iter_get_basic(*mut Cursor, *mut Basic);
    fn dbus_message_iter_recurse(*mut Cursor, *mut Cursor);
    fn dbus_message_iter_next(*mut Cursor) -> u32;
}

pub struct Connection(Object);

impl Client for Connection {
    const LIBRARY: &str = "libdbus";
    type Message = Message;

    fn open(address: &str) -> Result<Self> {
        let (dbus, address) = (library()?, CString::new(address)?);
        // SAFETY: the address is a C string.
        let connection =
            checked(|error| unsafe { (dbus.dbus_connection_open_private)(address.as_ptr(), error) })?;
        // SAFETY: the connection is live.
        checked(|error| unsafe { (dbus.dbus_bus_register)(connection, error) })?;
        Ok(Self(connection))
    }

    fn emit(&self, Member { path, interface, name }: Member, body: &[Value]) -> Result<()> {
        // SAFETY: the names are C strings.
        let signal =
            unsafe { (library()?.dbus_message_new_signal)(path.as_ptr(), interface.as_ptr(), name.as_ptr()) };
        self.send(&Message::filled(signal, body)?)
    }

    fn drain(&self) -> Result<()> {
        // SAFETY: the connection is live.
        unsafe { (library()?.dbus_connection_flush)(self.0) };
        Ok(())
    }

    fn ask(&self, destination: &CStr, method: Member, body: &[Value]) -> Result<Vec<Value>> {
        let dbus = library()?;
        let [to, path, interface, name] =
            [destination, method.path, method.interface, method.name].map(CStr::as_ptr);
        // SAFETY: the names are C strings.
        let call =
            Message::filled(unsafe { (dbus.dbus_message_new_method_call)(to, path, interface, name) }, body)?;
        // SAFETY: both objects are live.
        let reply = checked(|error| unsafe {
            (dbus.dbus_connection_send_with_reply_and_block)(self.0, call.0, DEFAULT_TIMEOUT, error)
        })?;
        Self::body(&Message(reply))
    }

    fn next(&mut self, name: &CStr) -> Result<Message> {
        let dbus = library()?;
        loop {
            // SAFETY: the connection is live, as is a message that is not null, and the name is a C string.
            unsafe {
                let message = (dbus.dbus_connection_pop_message)(self.0);
                if message.is_null() {
                    ensure!((dbus.dbus_connection_read_write)(self.0, -1) != 0, "the bus hung up");
                    continue;
                }
                let message = Message(message);
                if (dbus.dbus_message_has_member)(message.0, name.as_ptr()) != 0 {
                    return Ok(message);
                }
            }
        }
    }

    fn body(message: &Message) -> Result<Vec<Value>> {
        let mut cursor = Cursor::default();
        // SAFETY: the message is live, and outlives the cursor.
        unsafe {
            (library()?.dbus_message_iter_init)(message.0, &raw mut cursor);
            read(&raw mut cursor)
        }
    }

    fn answer(&self, call: &Message, body: &[Value]) -> Result<()> {
        // SAFETY: the call is live.
        self.send(&Message::filled(unsafe { (library()?.dbus_message_new_method_return)(call.0) }, body)?)
    }
}

impl Connection {
    fn send(&self, message: &Message) -> Result<()> {
        // SAFETY: both objects are live, and the serial may be null.
        ensure!(unsafe { (library()?.dbus_connection_send)(self.0, message.0, null_mut()) } != 0, NO_MEMORY);
        Ok(())
    }
}

pub struct Message(Object);

impl Message {
    /// Takes over a new message, which is null if libdbus could not make it.
    fn filled(new: Object, body: &[Value]) -> Result<Self> {
        ensure!(!new.is_null(), NO_MEMORY);
        let (message, mut cursor) = (Self(new), Cursor::default());
        // SAFETY: the message is live, and outlives the cursor.
        unsafe {
            (library()?.dbus_message_iter_init_append)(message.0, &raw mut cursor);
            write(&raw mut cursor, body)?;
        }
        Ok(message)
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if let Ok(dbus) = library() {
            // SAFETY: this gives up our one reference.
            unsafe { (dbus.dbus_message_unref)(self.0) };
        }
    }
}

fn checked<T>(call: impl FnOnce(*mut Error) -> T) -> Result<T> {
    let mut error = Error::default();
    let result = call(&raw mut error);
    if !error.name.is_null() {
        // SAFETY: an error that is set has a message, which is a C string.
        bail!("libdbus: {}", unsafe { CStr::from_ptr(error.message) }.to_string_lossy());
    }
    Ok(result)
}

/// # Safety
///
/// The cursor appends to a live message.
unsafe fn write(cursor: *mut Cursor, values: &[Value]) -> Result<()> {
    let dbus = library()?;
    for value in values {
        let code = value.code().into();
        // SAFETY: the cursors are valid, and each value, which is copied, has the type named.
        let done = unsafe {
            if let Value::Container(container, items) = value {
                let contents = (*container != Container::Entry).then(|| CString::new(value.contents()));
                let (contents, mut inner) = (contents.transpose()?, Cursor::default());
                let contents = contents.as_deref().map_or(null(), CStr::as_ptr);
                let opened = (dbus.dbus_message_iter_open_container)(cursor, code, contents, &raw mut inner);
                ensure!(opened != 0, NO_MEMORY);
                write(&raw mut inner, items)?;
                (dbus.dbus_message_iter_close_container)(cursor, &raw mut inner)
            } else {
                let basic = Basic::of(value);
                (dbus.dbus_message_iter_append_basic)(cursor, code, (&raw const basic).cast())
            }
        };
        ensure!(done != 0, NO_MEMORY);
    }
    Ok(())
}

/// # Safety
///
/// The cursor reads a live message.
unsafe fn read(cursor: *mut Cursor) -> Result<Vec<Value>> {
    let (dbus, mut values) = (library()?, Vec::new());
    // SAFETY: the cursors are valid, and each output has room for the type that libdbus has just named.
    unsafe {
        while let code @ 1.. = u8::try_from((dbus.dbus_message_iter_get_arg_type)(cursor))? {
            if let Some(container) = Container::of(code) {
                let mut inner = Cursor::default();
                (dbus.dbus_message_iter_recurse)(cursor, &raw mut inner);
                values.push(Value::Container(container, read(&raw mut inner)?));
            } else {
                let mut basic = Basic::EMPTY;
                (dbus.dbus_message_iter_get_basic)(cursor, &raw mut basic);
                values.push(basic.value(code)?);
            }
            (dbus.dbus_message_iter_next)(cursor);
        }
    }
    Ok(values)
}
