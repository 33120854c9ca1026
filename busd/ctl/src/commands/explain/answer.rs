//! The bus's explanation, and how it is shown.

use serde::{Deserialize, Serialize};
use zbus::{DeserializeDict, Type};

use crate::output::{self, BAD, GOOD, STRONG};
use crate::survey::{Directory, Process, rule_text};

/// The reply to Explain. Without a lane, it is only an estimate from another bus's rules.
#[derive(Default, DeserializeDict, Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
pub struct Answer {
    pub sender: String,
    pub recipients: Vec<Recipient>,
    pub omitted: Option<u32>,
    pub error: Option<String>,
    pub error_text: Option<String>,
    pub lane: Option<String>,
    pub obstacles: Option<Vec<Obstacle>>,
}

#[derive(Default, DeserializeDict, Serialize, Type)]
#[zbus(signature = "a{sv}", rename_all = "PascalCase")]
pub struct Recipient {
    pub name: String,
    pub role: String,
    pub rules: Option<Vec<String>>,
    pub receives: Option<bool>,
    pub why: Option<String>,
    pub send: Option<Decision>,
    pub receive: Option<Decision>,
}

/// The file is empty, and the line 0, where no rule matches.
#[derive(Deserialize, Serialize, Type)]
pub struct Decision {
    allowed: bool,
    file: String,
    line: u32,
}

#[derive(Deserialize, Serialize, Type)]
pub struct Obstacle {
    code: String,
    why: String,
}

/// In the shape of the command's JSON.
#[derive(Serialize)]
pub struct Report<'a> {
    sender: Party<'a>,
    recipients: Vec<Addressee<'a>>,
    omitted: u32,
    error: Option<&'a str>,
    error_text: Option<&'a str>,
    lane: Option<&'a str>,
    obstacles: Option<&'a [Obstacle]>,
}

#[derive(Serialize)]
struct Party<'a> {
    name: &'a str,
    user: Option<&'a str>,
    #[serde(flatten)]
    process: &'a Process,
}

#[derive(Serialize)]
struct Addressee<'a> {
    #[serde(flatten)]
    recipient: &'a Recipient,
    #[serde(flatten)]
    process: &'a Process,
}

impl<'a> Report<'a> {
    pub fn new(answer: &'a Answer, directory: &'a Directory) -> Self {
        let sender = directory.peer(&answer.sender);
        let addressee =
            |recipient: &'a Recipient| Addressee { recipient, process: directory.process(&recipient.name) };
        Self {
            sender: Party { name: &answer.sender, user: sender.user.as_deref(), process: &sender.process },
            recipients: answer.recipients.iter().map(addressee).collect(),
            omitted: answer.omitted.unwrap_or(0),
            error: answer.error.as_deref(),
            error_text: answer.error_text.as_deref(),
            lane: answer.lane.as_deref(),
            obstacles: answer.obstacles.as_deref(),
        }
    }

    pub fn text(&self) -> String {
        let mut rows = vec![("Sender", self.sender.process.introduce(self.sender.name))];
        rows.extend(self.sender.user.map(|user| ("User", user.into())));
        rows.extend(self.error.map(|name| ("Error", name.into())));
        rows.extend(self.error_text.map(|text| ("Error text", text.into())));
        rows.push(match self.lane {
            Some(lane) => ("Lane", lane.into()),
            None => ("Policy, lane", "unknown: only Busway tells them".into()),
        });
        let obstacles = self.obstacles.into_iter().flatten();
        rows.extend(obstacles.map(|Obstacle { code, why }| ("Not inline", format!("{code}: {why}"))));
        let mut text = output::fields(&rows);
        text.extend(self.recipients.iter().map(|recipient| recipient.text(self.error_text)));
        if self.omitted > 0 {
            text += &format!("\nThe bus left out {} more recipients.\n", self.omitted);
        }
        if self.recipients.is_empty() {
            text += "\nNobody would receive it.\n";
        }
        text
    }
}

impl Addressee<'_> {
    /// `error_text` has been shown already.
    fn text(&self, error_text: Option<&str>) -> String {
        let Recipient { name, role, rules, receives, why, send, receive } = self.recipient;
        let outcome = match receives {
            Some(true) => output::paint(GOOD, "would receive it"),
            Some(false) => output::paint(BAD, "would not receive it"),
            None => "would receive it, if the policy allows".into(),
        };
        let mut rows = vec![("  Role", role.clone())];
        rows.extend(rules.iter().flatten().map(|rule| ("  Rule", rule_text(rule).into())));
        rows.extend(send.as_ref().map(|decision| ("  Sending", decision.text())));
        rows.extend(receive.as_ref().map(|decision| ("  Receiving", decision.text())));
        rows.extend(why.clone().filter(|why| Some(why.as_str()) != error_text).map(|why| ("  Why not", why)));
        format!(
            "\n{} {outcome}\n{}",
            output::paint(STRONG, &self.process.introduce(name)),
            output::fields(&rows)
        )
    }
}

impl Decision {
    fn text(&self) -> String {
        let verdict = if self.allowed { "allowed" } else { "denied" };
        match self.line {
            0 => format!("{verdict}, since no line of the policy matches"),
            line => format!("{verdict} by {}:{line}", self.file),
        }
    }
}
