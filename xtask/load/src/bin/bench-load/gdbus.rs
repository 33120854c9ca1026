//! GDBus as a [`Client`]. A [`Message`] owns one reference to a live object; a connection lasts as long as its process.
//!
//! GDBus reads on a thread of its own. A filter hands the messages over from there, as a main loop would.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int};
use std::ptr::{null, null_mut};
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{Context, Result, bail};
use busway_load::client::{Client, Member};
use busway_load::value::{Container, Value};

use crate::dynamic::{Object, Text, library};

const AUTHENTICATE_AND_SAY_HELLO: c_int = 1 | 8;
const DEFAULT_TIMEOUT: c_int = -1;

/// A GError.
#[repr(C)]
struct Error {
    domain: u32,
    code: c_int,
    message: Text,
}

type Failure = *mut *const Error;
type Filter = unsafe extern "C" fn(Object, Object, c_int, *const Sender<Message>) -> Object;

library! {
    "libgio-2.0.so.0" in "libglib2.0-0";
    fn g_dbus_connection_new_for_address_sync(Text, c_int, Object, Object, Failure) -> Object;
    fn g_dbus_connection_add_filter(Object, Filter, *const Sender<Message>, Object) -> u32;
    fn g_dbus_connection_emit_signal(Object, Text, Text, Text, Text, Object, Failure) -> c_int;
    fn g_dbus_connection_call_sync(Object, Text, Text, Text, Text, Object, Text, c_int, c_int, Object, Failure) -> Object;
    fn g_dbus_connection_send_message(Object, Object, c_int, *mut u32, Failure) -> c_int;
    fn g_dbus_connection_flush_sync(Object, Object, Failure) -> c_int;
    fn g_dbus_message_new_method_reply(Object) -> Object;
    fn g_dbus_message_get_member(Object) -> Text;
    fn g_dbus_message_get_body(Object) -> Object;
    fn g_dbus_message_set_body(Object, Object);
    fn g_object_unref(Object);
    fn g_variant_new_string(Text) -> Object;
    fn g_variant_new_object_path(Text) -> Object;
    fn g_variant_new_uint32(u32) -> Object;
    fn g_variant_new_double(f64) -> Object;
    fn g_variant_new_variant(Object) -> Object;
    fn g_variant_new_dict_entry(Object, Object) -> Object;
    fn g_variant_new_array(Text, *const Object, usize) -> Object;
    fn g_variant_new_tuple(*const Object, usize) -> Object;
    fn g_variant_classify(Object) -> c_int;
    fn g_variant_get_string(Object, *mut usize) -> Text;
    fn g_variant_get_uint32(Object) -> u32;
    fn g_variant_get_double(Object) -> f64;
    fn g_variant_n_children(Object) -> usize;
    fn g_variant_get_child_value(Object, usize) -> Object;
    fn g_variant_unref(Object);
}

pub struct Connection {
    object: Object,
    inbox: Option<Receiver<Message>>,
}

impl Client for Connection {
    const LIBRARY: &str = "gdbus";
    type Message = Message;

    fn open(address: &str) -> Result<Self> {
        let (new, address) = (library()?.g_dbus_connection_new_for_address_sync, CString::new(address)?);
        // SAFETY: the address is a C string, and the observer and the cancellable may be null.
        let object = checked(|failure| unsafe {
            new(address.as_ptr(), AUTHENTICATE_AND_SAY_HELLO, null_mut(), null_mut(), failure)
        })?;
        Ok(Self { object, inbox: None })
    }

    fn open_to_receive(address: &str) -> Result<Self> {
        let (object, (sender, inbox)) = (Self::open(address)?.object, mpsc::channel());
        let sender = Box::into_raw(Box::new(sender));
        // SAFETY: the connection is live, and the sender is never freed.
        unsafe { (library()?.g_dbus_connection_add_filter)(object, hand_over, sender, null_mut()) };
        Ok(Self { object, inbox: Some(inbox) })
    }

    fn emit(&self, signal: Member, body: &[Value]) -> Result<()> {
        let (emit, body) = (library()?.g_dbus_connection_emit_signal, tuple(body)?);
        let [path, interface, name] = [signal.path, signal.interface, signal.name].map(CStr::as_ptr);
        // SAFETY: the connection is live, the names are C strings, and it takes over the body.
        checked(|failure| unsafe { emit(self.object, null(), path, interface, name, body, failure) })
            .map(drop)
    }

    fn drain(&self) -> Result<()> {
        let flush = library()?.g_dbus_connection_flush_sync;
        // SAFETY: the connection is live, and the cancellable may be null.
        checked(|failure| unsafe { flush(self.object, null_mut(), failure) }).map(drop)
    }

    fn ask(&self, destination: &CStr, method: Member, body: &[Value]) -> Result<Vec<Value>> {
        let (call, body) = (library()?.g_dbus_connection_call_sync, tuple(body)?);
        let [to, path, interface, name] =
            [destination, method.path, method.interface, method.name].map(CStr::as_ptr);
        // SAFETY: the connection is live, the names are C strings, and it takes over the body. The reply is a
        // tuple, and ours.
        unsafe {
            let reply = checked(|failure| {
                call(
                    self.object,
                    to,
                    path,
                    interface,
                    name,
                    body,
                    null(),
                    0,
                    DEFAULT_TIMEOUT,
                    null_mut(),
                    failure,
                )
            })?;
            let values = children(reply);
            (library()?.g_variant_unref)(reply);
            values
        }
    }

    fn next(&mut self, name: &CStr) -> Result<Message> {
        loop {
            let message = self.inbox.as_ref().context("the connection only sends")?.recv()?;
            // SAFETY: the message is live, and the filter saw that it has a member.
            if unsafe { CStr::from_ptr((library()?.g_dbus_message_get_member)(message.0)) } == name {
                return Ok(message);
            }
        }
    }

    fn body(message: &Message) -> Result<Vec<Value>> {
        // SAFETY: the message is live, and its body is null or a tuple.
        unsafe {
            let body = (library()?.g_dbus_message_get_body)(message.0);
            if body.is_null() { Ok(Vec::new()) } else { children(body) }
        }
    }

    fn answer(&self, call: &Message, body: &[Value]) -> Result<()> {
        let gio = library()?;
        // SAFETY: the objects are live, the reply takes over the body, and the serial may be null.
        unsafe {
            let reply = Message((gio.g_dbus_message_new_method_reply)(call.0));
            (gio.g_dbus_message_set_body)(reply.0, tuple(body)?);
            checked(|failure| {
                (gio.g_dbus_connection_send_message)(self.object, reply.0, 0, null_mut(), failure)
            })
        }
        .map(drop)
    }
}

pub struct Message(Object);

// SAFETY: a message that has been received is locked, and its references are counted atomically.
unsafe impl Send for Message {}

impl Drop for Message {
    fn drop(&mut self) {
        if let Ok(gio) = library() {
            // SAFETY: this gives up our one reference.
            unsafe { (gio.g_object_unref)(self.0) };
        }
    }
}

/// Takes the calls and signals that arrive, and leaves the rest to GDBus.
unsafe extern "C" fn hand_over(
    _: Object,
    message: Object,
    is_incoming: c_int,
    inbox: *const Sender<Message>,
) -> Object {
    // SAFETY: a filter owns its live message unless it returns it, and the sender is never freed.
    unsafe {
        if is_incoming == 0 || library().is_ok_and(|gio| (gio.g_dbus_message_get_member)(message).is_null()) {
            return message;
        }
        // Without a receiver, the process is ending.
        let _ = (*inbox).send(Message(message));
    }
    null_mut()
}

fn checked<T>(call: impl FnOnce(Failure) -> T) -> Result<T> {
    let mut error = null();
    let result = call(&raw mut error);
    if !error.is_null() {
        // SAFETY: GDBus has made an error, whose message is a C string.
        bail!("GDBus: {}", unsafe { CStr::from_ptr((*error).message) }.to_string_lossy());
    }
    Ok(result)
}

/// A floating GVariant, which whatever receives it takes over.
fn tuple(values: &[Value]) -> Result<Object> {
    let items = values.iter().map(variant).collect::<Result<Vec<_>>>()?;
    // SAFETY: the items are live, and as many as it is told.
    Ok(unsafe { (library()?.g_variant_new_tuple)(items.as_ptr(), items.len()) })
}

/// Floating, too.
fn variant(value: &Value) -> Result<Object> {
    let gio = library()?;
    // SAFETY: the strings and the type are C strings, and the items are live, and as many as it is told.
    Ok(unsafe {
        match value {
            Value::Text(text) => (gio.g_variant_new_string)(text.as_ptr()),
            Value::Path(path) => (gio.g_variant_new_object_path)(path.as_ptr()),
            Value::Number(number) => (gio.g_variant_new_uint32)(*number),
            Value::Real(real) => (gio.g_variant_new_double)(*real),
            Value::Container(container, items) => {
                match (container, &items.iter().map(variant).collect::<Result<Vec<_>>>()?[..]) {
                    (Container::Variant, &[inner]) => (gio.g_variant_new_variant)(inner),
                    (Container::Entry, &[key, value]) => (gio.g_variant_new_dict_entry)(key, value),
                    (_, items) => {
                        let contents = CString::new(value.contents())?;
                        (gio.g_variant_new_array)(contents.as_ptr(), items.as_ptr(), items.len())
                    }
                }
            }
        }
    })
}

/// # Safety
///
/// `parent` is a live GVariant, and a container.
unsafe fn children(parent: Object) -> Result<Vec<Value>> {
    let (gio, mut values) = (library()?, Vec::new());
    // SAFETY: each child is live until it is given up, and is read as the type that it has.
    unsafe {
        for index in 0..(gio.g_variant_n_children)(parent) {
            let child = (gio.g_variant_get_child_value)(parent, index);
            let text = || CStr::from_ptr((gio.g_variant_get_string)(child, null_mut())).into();
            values.push(match u8::try_from((gio.g_variant_classify)(child))? {
                b's' => Value::Text(text()),
                b'o' => Value::Path(text()),
                b'u' => Value::Number((gio.g_variant_get_uint32)(child)),
                b'd' => Value::Real((gio.g_variant_get_double)(child)),
                b'{' => Value::Container(Container::Entry, children(child)?),
                code => Value::Container(
                    Container::of(code).context("no load sends this type")?,
                    children(child)?,
                ),
            });
            (gio.g_variant_unref)(child);
        }
    }
    Ok(values)
}
