//! Our filters on an interface's ingress, among other people's.
//!
//! All that is known of them is read from the kernel, so the same code removes ours and a killed helper's. A
//! filter's name says whose it is, and whether a helper made the qdisc that it hangs on.

use super::netlink::{Netlink, Refusal, find, nest, text};
use super::owner::Token;
use anyhow::{Context, Result};
use busway_shared::traffic::maps::Stage;
use netlink_packet_core::{Emitable, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage::{
    DelQueueDiscipline, DelTrafficFilter, GetQueueDiscipline, GetTrafficFilter, NewQueueDiscipline,
    NewTrafficFilter,
};
use netlink_packet_route::tc::{
    TcAction, TcActionAttribute, TcActionMirror, TcActionMirrorOption, TcActionOption, TcActionType,
    TcAttribute, TcBpfFlags, TcFilterBpf, TcFilterBpfOption, TcHandle, TcHeader, TcMessage, TcMirror,
    TcMirrorActionType, TcOption,
};
use rustix::io::Errno;
use std::os::fd::{AsRawFd, BorrowedFd};

pub const TCA_OPTIONS: u16 = 2;
const TCA_BPF_ACT: u16 = 1;
const TCA_BPF_NAME: u16 = 7;
const TCA_KIND: u16 = 1;
const ETH_P_ALL: u16 = 3;

const QDISC: TcHandle = TcHandle { major: u16::MAX, minor: 0 };
/// An `ingress` qdisc takes this parent as a `clsact` does.
const INGRESS: TcHandle = TcHandle { major: u16::MAX, minor: TcHandle::MIN_INGRESS };
const EGRESS: TcHandle = TcHandle { major: u16::MAX, minor: TcHandle::MIN_EGRESS };

/// Ends the name of a filter whose qdisc is to go with the last filter.
const OWN_QDISC: &str = "+clsact";

pub fn message(index: u32, parent: TcHandle, handle: TcHandle, attributes: Vec<TcAttribute>) -> TcMessage {
    let header = TcHeader { index: index.cast_signed(), parent, handle, ..TcHeader::default() };
    TcMessage::from_parts(header, attributes)
}

/// The qdiscs of all interfaces.
pub struct Qdiscs(Vec<TcHeader>);

pub fn qdiscs(netlink: &Netlink) -> Result<Qdiscs, Refusal> {
    let all = netlink.dump(&GetQueueDiscipline(TcMessage::default()))?;
    Ok(Qdiscs(all.iter().filter_map(|one| TcHeader::parse(one).ok()).collect()))
}

impl Qdiscs {
    pub fn has_ingress(&self, index: u32) -> bool {
        self.has(index, QDISC)
    }

    pub fn has(&self, index: u32, handle: TcHandle) -> bool {
        self.0.iter().any(|one| one.index == index.cast_signed() && one.handle == handle)
    }
}

struct Filter {
    header: TcHeader,
    /// Only a BPF filter has one.
    name: String,
}

impl Filter {
    fn priority(&self) -> u16 {
        TcHandle::from(self.header.info).major
    }

    /// If it is some helper's: whose, what it does, and whether a helper made the qdisc.
    fn origin(&self) -> Option<(Token, Stage, bool)> {
        let (token, rest) = Token::split(&self.name)?;
        let (role, has_own_qdisc) = rest.strip_suffix(OWN_QDISC).map_or((rest, false), |role| (role, true));
        let stage = [Stage::Arrival, Stage::Select].into_iter().find(|&stage| word(stage) == role)?;
        Some((token, stage, has_own_qdisc))
    }
}

fn word(stage: Stage) -> &'static str {
    match stage {
        Stage::Arrival => "arrival",
        Stage::Select => "redirect",
    }
}

fn list(netlink: &Netlink, index: u32, parent: TcHandle) -> Result<Vec<Filter>, Refusal> {
    let parse = |payload: &Vec<u8>| {
        let header = TcHeader::parse(payload).ok()?;
        let attributes = payload.get(header.buffer_len()..)?;
        let is_bpf = text(attributes, TCA_KIND).is_some_and(|kind| kind == TcFilterBpf::KIND);
        let options = find(attributes, TCA_OPTIONS).filter(|_| is_bpf);
        Some(Filter {
            header,
            name: options.and_then(|options| text(&options, TCA_BPF_NAME)).unwrap_or_default(),
        })
    };
    let all = netlink.dump(&GetTrafficFilter(message(index, parent, TcHandle::UNSPEC, Vec::new())))?;
    Ok(all.iter().filter_map(parse).collect())
}

/// A filter of ours.
pub struct Wanted<'a> {
    pub token: Token,
    pub stage: Stage,
    pub program: BorrowedFd<'a>,
    /// Where the packets go that the program selects. Without it, the program's answer is the action.
    pub ifb: Option<u32>,
    pub priority: Priority,
    /// A helper made the qdisc that is there, although the filters that said so may have been deleted.
    pub has_own_qdisc: bool,
}

/// Which of the free numbers a filter takes. Lower ones run earlier.
pub enum Priority {
    Lowest,
    AtMost(u16),
}

/// Adds the filter unless it is there, and a qdisc for it unless there is one. Returns whether a helper made that.
pub fn ensure(netlink: &Netlink, index: u32, wanted: &Wanted<'_>) -> Result<bool> {
    let present = list(netlink, index, INGRESS)?;
    let origins = || present.iter().filter_map(Filter::origin);
    let has_own_qdisc = wanted.has_own_qdisc || origins().any(|(.., has_own_qdisc)| has_own_qdisc);
    if origins().any(|(token, stage, _)| token == wanted.token && stage == wanted.stage) {
        return Ok(has_own_qdisc);
    }
    let qdisc = message(index, TcHandle::CLSACT, QDISC, vec![TcAttribute::Kind("clsact".into())]);
    let is_new = !qdiscs(netlink)?.has_ingress(index);
    if is_new {
        netlink
            .request(NewQueueDiscipline(qdisc.clone()), NLM_F_CREATE | NLM_F_EXCL)
            .context("cannot add a clsact qdisc, which takes CONFIG_NET_SCH_INGRESS")?;
    }
    let has_own_qdisc = is_new || has_own_qdisc;

    let is_free = |priority: &u16| present.iter().all(|one| one.priority() != *priority);
    let priority = match wanted.priority {
        Priority::Lowest => (1..=u16::MAX).find(is_free),
        Priority::AtMost(most) => (1..=most).rfind(is_free),
    };
    let mut filter = message(index, INGRESS, wanted.token.0.into(), attributes(wanted, has_own_qdisc));
    filter.header.info =
        TcHandle { major: priority.context("all priorities are taken")?, minor: ETH_P_ALL.to_be() }.into();
    let added = netlink.request(NewTrafficFilter(filter), NLM_F_CREATE | NLM_F_EXCL);
    if added.is_err() && is_new {
        let _ = netlink.request(DelQueueDiscipline(qdisc), 0);
    }
    added.context("cannot add a filter, which takes CONFIG_NET_CLS_BPF and CONFIG_NET_ACT_MIRRED")?;
    Ok(has_own_qdisc)
}

/// Lets the filter, if it is there, run the wanted program from one packet to the next. It keeps its place.
pub fn retarget(netlink: &Netlink, index: u32, wanted: &Wanted<'_>) -> Result<()> {
    for filter in list(netlink, index, INGRESS)? {
        if let Some((token, stage, has_own_qdisc)) = filter.origin()
            && (token, stage) == (wanted.token, wanted.stage)
        {
            let mut request =
                message(index, INGRESS, filter.header.handle, attributes(wanted, has_own_qdisc));
            request.header.info = filter.header.info;
            netlink.request(NewTrafficFilter(request), NLM_F_REPLACE).context("cannot change a filter")?;
        }
    }
    Ok(())
}

fn attributes(wanted: &Wanted<'_>, has_own_qdisc: bool) -> Vec<TcAttribute> {
    let name =
        format!("{}-{}{}", wanted.token, word(wanted.stage), if has_own_qdisc { OWN_QDISC } else { "" });
    let options = [
        TcFilterBpfOption::ProgFd(wanted.program.as_raw_fd().cast_unsigned()),
        TcFilterBpfOption::ProgName(name),
        match wanted.ifb {
            Some(ifb) => TcFilterBpfOption::Other(nest(TCA_BPF_ACT, redirect(ifb))),
            None => TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
        },
    ];
    vec![TcAttribute::Kind(TcFilterBpf::KIND.into()), TcAttribute::Options(options.map(TcOption::Bpf).into())]
}

fn redirect(ifb: u32) -> TcAction {
    let mut mirror = TcMirror::default();
    (mirror.generic.action, mirror.eaction) = (TcActionType::Stolen, TcMirrorActionType::EgressRedir);
    mirror.ifindex = ifb;
    let mut action = TcAction::default();
    action.attributes = vec![
        TcActionAttribute::Kind(TcActionMirror::KIND.into()),
        TcActionAttribute::Options(vec![TcActionOption::Mirror(TcActionMirrorOption::Parms(mirror))]),
    ];
    action
}

/// Removes the chosen ones of the helpers' filters, and then a qdisc that a helper made if it has no filter left.
/// `is_own_qdisc` is as in [`Wanted`]. Returns whether such a qdisc stays.
pub fn remove(
    netlink: &Netlink,
    index: u32,
    mut is_own_qdisc: bool,
    is_chosen: impl Fn(Token, Stage) -> bool,
) -> Result<bool, Refusal> {
    let unless_gone = |outcome: Result<_, Refusal>| match outcome {
        Err(refusal) if !matches!(refusal.errno, Errno::NODEV | Errno::NOENT) => Err(refusal),
        _ => Ok(()),
    };
    for filter in list(netlink, index, INGRESS)? {
        if let Some((.., has_own_qdisc)) =
            filter.origin().filter(|&(token, stage, _)| is_chosen(token, stage))
        {
            is_own_qdisc |= has_own_qdisc;
            let kind = vec![TcAttribute::Kind(TcFilterBpf::KIND.into())];
            let mut request = message(index, INGRESS, filter.header.handle, kind);
            request.header.info = filter.header.info;
            unless_gone(netlink.request(DelTrafficFilter(request), 0))?;
        }
    }
    if is_own_qdisc && list(netlink, index, INGRESS)?.is_empty() && list(netlink, index, EGRESS)?.is_empty() {
        unless_gone(
            netlink.request(DelQueueDiscipline(message(index, TcHandle::CLSACT, QDISC, Vec::new())), 0),
        )?;
        return Ok(false);
    }
    Ok(is_own_qdisc)
}
