//! A message's recipients on a bus that cannot explain: from its names and its rules, without its policy.

use anyhow::Result;
use zbus::Connection;

use super::Question;
use super::answer::{Answer, Recipient};
use crate::bus::DRIVER;
use crate::survey::{self, Directory, Keys, Subject};

pub async fn answer(connection: &Connection, question: &Question, directory: &Directory) -> Result<Answer> {
    let mut answer = Answer { sender: question.sender.clone().unwrap_or_default(), ..Answer::default() };
    let recipient =
        |name: &str, role: &str| Recipient { name: name.into(), role: role.into(), ..Recipient::default() };
    let names_of = |peer: &String| [std::slice::from_ref(peer), &directory.peer(peer).names].concat();
    let mut destinations = Vec::new();
    if let Some(name) = &question.destination {
        let Some(owner) = survey::owner(connection, name).await? else {
            let can_start = survey::names(connection, "ListActivatableNames").await?.contains(name);
            if can_start && !question.no_auto_start {
                answer.recipients.push(recipient(name, "activation"));
            } else {
                let error = if question.no_auto_start { "NameHasNoOwner" } else { "ServiceUnknown" };
                answer.error = Some(format!("{DRIVER}.Error.{error}"));
            }
            return Ok(answer);
        };
        answer.recipients.push(recipient(&owner, if owner == DRIVER { "driver" } else { "destination" }));
        destinations = names_of(&owner);
    }

    let rules = match survey::rules(connection, None).await {
        Ok(rules) => rules.rows,
        // They could only add eavesdroppers.
        Err(_) if !destinations.is_empty() => return Ok(answer),
        Err(error) => return Err(error),
    };
    let message = Subject {
        kind: &question.kind,
        senders: &names_of(&answer.sender),
        destinations: &destinations,
        path: question.path.as_deref(),
        interface: question.interface.as_deref(),
        member: question.member.as_deref(),
        arguments: &question.signature.chars().zip(question.arguments.iter().cloned()).collect::<Vec<_>>(),
    };
    let role = if destinations.is_empty() { "subscriber" } else { "eavesdropper" };
    for own in rules.chunk_by(|a, b| a.connection == b.connection) {
        let texts = own.iter().map(|rule| &rule.text);
        let texts: Vec<_> = texts
            .filter(|text| Keys::parse(text).is_some_and(|keys| keys.matches(&message)))
            .cloned()
            .collect();
        if !texts.is_empty() && !destinations.contains(&own[0].connection) {
            answer.recipients.push(Recipient { rules: Some(texts), ..recipient(&own[0].connection, role) });
        }
    }
    Ok(answer)
}
