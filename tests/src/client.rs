//! A raw client. It answers nothing by itself and drops nothing: each message that arrives is the test's to see.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::bus::lock;
use crate::wire::kind;
use crate::{DRIVER, Link, Message, Value, Via};

pub struct Client {
    link: Link,
    name: String,
    serial: u32,
    /// What arrived while a call waited for its answer.
    inbox: VecDeque<Message>,
    observer: Option<Arc<Mutex<Client>>>,
}

impl Client {
    /// Connects, authenticates, says Hello and takes the NameAcquired that follows.
    pub fn connect(address: &str, via: Via) -> Self {
        let mut link = Link::connect(address, via);
        link.authenticate(true);
        let mut client = Self::new(link);
        client.hello();
        client
    }

    /// A client on a link that has sent BEGIN.
    pub fn new(link: Link) -> Self {
        Self { link, name: String::new(), serial: 0, inbox: VecDeque::new(), observer: None }
    }

    pub fn hello(&mut self) {
        let serial = self.send(Message::driver("Hello"));
        self.welcome(serial);
    }

    /// Takes the two messages that answer a Hello.
    pub fn welcome(&mut self, serial: u32) {
        self.serial = self.serial.max(serial);
        let reply = self.recv();
        assert_eq!(reply.answers(), Some(serial), "expected the reply to Hello: {reply:?}");
        self.name = reply.value().text().into();
        let acquired = self.recv();
        assert_eq!(
            (acquired.member(), &acquired.args[..]),
            ("NameAcquired", &[self.name.as_str().into()][..])
        );
    }

    /// Right after the daemon has answered a client, the router may still decline that client's messages. A
    /// round trip by another client outlasts that, so that what a test sends next does try the kernel.
    pub(crate) fn settle_with(&mut self, observer: Arc<Mutex<Client>>) {
        self.observer = Some(observer);
        self.settle();
    }

    fn settle(&self) {
        if let Some(observer) = &self.observer {
            lock(observer).drain();
        }
    }

    /// The unique name.
    pub fn name(&self) -> String {
        self.name.clone()
    }

    pub fn link(&mut self) -> &mut Link {
        &mut self.link
    }

    /// Gives a message the next serial, unless it has one.
    pub fn number(&mut self, message: Message) -> Message {
        if message.serial != 0 {
            return message;
        }
        self.serial += 1;
        message.serial(self.serial)
    }

    /// Sends a message, and returns its serial.
    #[track_caller]
    pub fn send(&mut self, message: Message) -> u32 {
        let message = self.number(message);
        if let Err(error) = self.link.write(&message.encode(), &message.fds) {
            panic!("{} cannot send {message:?}: {error}", self.name);
        }
        message.serial
    }

    /// The next message, or `None` once the bus has closed the connection.
    #[track_caller]
    pub fn next_message(&mut self) -> Option<Message> {
        match self.inbox.pop_front() {
            None => self.link.message(),
            kept => kept,
        }
    }

    #[track_caller]
    pub fn recv(&mut self) -> Message {
        let Some(message) = self.next_message() else { panic!("the bus disconnected {}", self.name) };
        message
    }

    /// Whether some of a message, or the end, has arrived.
    pub fn has_input(&self) -> bool {
        !self.inbox.is_empty() || self.link.has_input()
    }

    /// Waits for the answer to a call, and keeps what arrives before it for [`recv`](Self::recv).
    #[track_caller]
    pub fn answer(&mut self, serial: u32) -> Message {
        loop {
            match self.link.message() {
                Some(message) if message.answers() == Some(serial) => return message,
                Some(message) => self.inbox.push_back(message),
                None => panic!("the bus disconnected {}, which waited for an answer", self.name),
            }
        }
    }

    #[track_caller]
    pub fn call(&mut self, call: Message) -> Message {
        let serial = self.send(call);
        let answer = self.answer(serial);
        if answer.sender() == DRIVER {
            self.settle();
        }
        answer
    }

    /// Takes the next message, which must be a call, and answers with its arguments.
    #[track_caller]
    pub fn echo(&mut self) -> Message {
        let call = self.recv();
        assert_eq!(call.kind, kind::CALL, "expected a call: {call:?}");
        self.send(call.reply().big_endian(call.big_endian).args(call.args.clone()));
        call
    }

    /// Calls another client, and has it answer: two messages.
    #[track_caller]
    pub fn round_trip(&mut self, callee: &mut Self) {
        let serial = self.send(Message::call(&callee.name, "Echo").arg("hello"));
        assert_eq!(callee.echo().sender(), self.name);
        let reply = self.recv();
        assert_eq!((reply.answers(), reply.sender()), (Some(serial), callee.name.as_str()), "{reply:?}");
        assert_eq!(reply.value(), "hello".into());
    }

    /// Waits until the bus has dealt with all that this client has sent.
    #[track_caller]
    pub fn sync(&mut self) {
        self.call(Message::driver("GetId")).value();
    }

    /// All that the bus has for this client by now.
    #[track_caller]
    pub fn drain(&mut self) -> Vec<Message> {
        self.sync();
        self.inbox.drain(..).collect()
    }

    /// All that arrives before a marker which `sender` sends now. The marker is one more message.
    #[track_caller]
    pub fn received_from(&mut self, sender: &mut Self) -> Vec<Message> {
        let serial = sender.send(Message::signal("Marker").to(&self.name));
        let mut before = Vec::new();
        loop {
            let message = self.recv();
            if (message.sender(), message.serial, message.member()) == (&sender.name, serial, "Marker") {
                return before;
            }
            before.push(message);
        }
    }

    /// All that arrives before the bus closes the connection.
    #[track_caller]
    pub fn until_closed(&mut self) -> Vec<Message> {
        let mut messages = Vec::new();
        while let Some(message) = self.next_message() {
            messages.push(message);
        }
        messages
    }

    #[track_caller]
    pub fn add_match(&mut self, rule: &str) {
        let answer = self.call(Message::driver("AddMatch").arg(rule));
        assert_eq!(answer.kind, kind::RETURN, "AddMatch({rule:?}): {answer:?}");
    }

    #[track_caller]
    pub fn remove_match(&mut self, rule: &str) {
        let answer = self.call(Message::driver("RemoveMatch").arg(rule));
        assert_eq!(answer.kind, kind::RETURN, "RemoveMatch({rule:?}): {answer:?}");
    }

    #[track_caller]
    pub fn request_name(&mut self, name: &str, flags: u32) -> u64 {
        self.call(Message::driver("RequestName").arg(name).arg(flags)).value().number()
    }

    #[track_caller]
    pub fn release_name(&mut self, name: &str) -> u64 {
        self.call(Message::driver("ReleaseName").arg(name)).value().number()
    }

    /// Takes a free name, and the NameAcquired for it.
    #[track_caller]
    pub fn own(&mut self, name: &str) {
        assert_eq!(self.request_name(name, 0), 1, "{name} is taken");
        let acquired = self.inbox.pop_back().expect("NameAcquired before the reply to RequestName");
        assert_eq!((acquired.member(), &acquired.args[..]), ("NameAcquired", &[Value::from(name)][..]));
    }
}
