//! `busdctl explain`: what would become of a message. Nothing is sent.

mod answer;
mod estimate;

use std::ffi::CString;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use nix::unistd::{self, Uid, User};
use zbus::{Connection, Message, SerializeDict, Type};

use self::answer::{Answer, Report};
use crate::bus::{Bus, ask_busway};
use crate::notation::value::Value;
use crate::notation::words;
use crate::output;
use crate::survey::{self, Directory, INSPECT};

/// Holds the place of an argument that is no text, and equals nothing that a rule would ask for.
const NO_TEXT: &str = "\u{1}not text\u{1}";

#[derive(clap::Args)]
pub struct Explain {
    #[command(subcommand)]
    message: Description,
    /// The peer that sends it [default: busdctl itself, which has no lane]
    #[arg(long, global = true, value_name = "PEER", value_parser = survey::peer_name)]
    sender: Option<String>,
    /// Let a new connection of this user send it; takes root
    #[arg(long = "as", global = true, value_name = "USER")]
    sender_user: Option<String>,
    /// The message is at least this long
    #[arg(long, global = true, value_name = "BYTES", default_value_t = 0)]
    size: u32,
    /// It carries this many file descriptors
    #[arg(long, global = true, value_name = "COUNT", default_value_t = 0)]
    descriptors: u32,
}

#[derive(clap::Subcommand)]
enum Description {
    /// A method call, written as for `busdctl call`
    Call {
        /// The callee: a unique or a well-known name
        #[arg(value_parser = survey::peer_name)]
        service: String,
        #[command(flatten)]
        content: Content,
        /// Whether it asks for a reply [default: yes]
        #[arg(long, value_name = "BOOL", value_parser = words::boolean)]
        expect_reply: Option<bool>,
        /// Whether the bus may start the service [default: yes]
        #[arg(long, value_name = "BOOL", value_parser = words::boolean)]
        auto_start: Option<bool>,
    },
    /// A signal, written as for `busdctl emit`
    #[command(visible_alias = "signal")]
    Emit {
        #[command(flatten)]
        content: Content,
        /// It is for this peer alone
        #[arg(long, value_name = "PEER", value_parser = survey::peer_name)]
        destination: Option<String>,
    },
    /// The reply to a call that PEER has made
    Reply {
        /// The caller: a unique or a well-known name
        #[arg(value_parser = survey::peer_name)]
        peer: String,
        /// It is an error of this name
        #[arg(long, value_name = "NAME")]
        error: Option<String>,
    },
}

#[derive(clap::Args)]
struct Content {
    /// The object's path
    object: String,
    /// The interface
    interface: String,
    /// The method's or the signal's name
    member: String,
    /// The types of the arguments, such as sa{sv}
    signature: Option<String>,
    /// As for `busdctl call`
    #[arg(value_name = "ARGUMENT", allow_negative_numbers = true)]
    arguments: Vec<String>,
}

/// The argument of Explain.
#[derive(Default, SerializeDict, Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
struct Question {
    #[zbus(rename = "Type")]
    kind: String,
    sender: Option<String>,
    destination: Option<String>,
    path: Option<String>,
    interface: Option<String>,
    member: Option<String>,
    error_name: Option<String>,
    arguments: Vec<String>,
    signature: String,
    size: u32,
    descriptors: u32,
    no_reply: bool,
    no_auto_start: bool,
}

impl Explain {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        anyhow::ensure!(
            self.sender.is_none() || self.sender_user.is_none(),
            "give only one of --sender and --as"
        );
        let mut question = self.message.question()?;
        (question.size, question.descriptors) = (question.size.max(self.size), self.descriptors);
        let (answer, directory) = bus.with_connection(async |connection| {
            let stand_in = match &self.sender_user {
                Some(user) => Some(connect_as(bus, user).await?),
                None => None,
            };
            let own_name = stand_in.as_ref().unwrap_or(connection).unique_name().map(ToString::to_string);
            question.sender = survey::resolve(connection, self.sender.as_deref()).await?.or(own_name);
            let answer = ask_busway::<Answer>(connection, INSPECT, "Explain", &question).await;
            let answer = answer.map_err(|error| survey::refusal("an explanation", &error))?;
            let directory = Directory::read(connection, None).await?;
            match answer {
                Some(answer) => Ok((answer, directory)),
                None => Ok((estimate::answer(connection, &question, &directory).await?, directory)),
            }
        })?;
        let report = Report::new(&answer, &directory);
        output::show(&report, || report.text())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A connection with the user's ids and groups, so that the bus gives it that user's policy.
async fn connect_as(bus: &Bus, name: &str) -> Result<Connection> {
    let user = name.parse().map_or_else(|_| User::from_name(name), |uid| User::from_uid(Uid::from_raw(uid)));
    let user = user?.with_context(|| format!("there is no user {name}; check --as"))?;
    let (uid, gid, login) = (unistd::geteuid(), unistd::getegid(), CString::new(user.name)?);
    unistd::initgroups(&login, user.gid)
        .and_then(|()| unistd::setegid(user.gid))
        .and_then(|()| unistd::seteuid(user.uid))
        .map_err(|error| anyhow!("cannot act as {name}: {error}; that takes root, and --sender does not"))?;
    let connection = bus.connect().await;
    unistd::seteuid(uid)
        .and_then(|()| unistd::setegid(gid))
        .context("cannot return to busdctl's own user")?;
    connection.with_context(|| format!("as {name}"))
}

impl Description {
    fn question(self) -> Result<Question> {
        Ok(match self {
            Self::Call { service, content, expect_reply, auto_start } => Question {
                destination: Some(service),
                no_reply: expect_reply == Some(false),
                no_auto_start: auto_start == Some(false),
                ..content.question("method_call")?
            },
            Self::Emit { content, destination } => Question { destination, ..content.question("signal")? },
            Self::Reply { peer, error } => Question {
                kind: if error.is_some() { "error" } else { "method_return" }.into(),
                destination: Some(peer),
                error_name: error,
                ..Question::default()
            },
        })
    }
}

impl Content {
    fn question(self, kind: &str) -> Result<Question> {
        let body = words::body(self.signature.as_deref().unwrap_or_default(), &self.arguments)?;
        let Self { object, interface, member, .. } = self;
        let message = Message::signal(&*object, &*interface, &*member).build(&body).map_err(|error| {
            anyhow!("the object {object}, the interface {interface} and the member {member} make no message: {error}")
        })?;
        let text = |value: Value| match value {
            Value::Str(text) => ('s', text),
            Value::Path(path) => ('o', path),
            _ => ('s', NO_TEXT.to_owned()),
        };
        // Rules cannot see further.
        let (signature, arguments) =
            body.0.into_iter().take(busway_shared::validate::ARGUMENTS).map(text).unzip();
        Ok(Question {
            kind: kind.into(),
            path: Some(object),
            interface: Some(interface),
            member: Some(member),
            signature,
            arguments,
            size: message.data().len().try_into().unwrap_or(u32::MAX),
            ..Question::default()
        })
    }
}
