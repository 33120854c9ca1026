//! The metrics of a sample of traffic. They begin again with each run, so none is a counter.

use busway_capture::{Figures, Tally};

use super::family::{Family, Kind, Labels};
use crate::output;
use crate::watch::Watch;

/// Peers choose the labels, so without --full only so many of the busiest members and peers get series.
const BUSIEST: usize = 50;

/// A metric's name, its help, and its figure.
type Column = (&'static str, &'static str, fn(&Figures) -> Option<u64>);

const MESSAGES: Column = ("messages", "Messages", |figures| Some(figures.messages));
const BYTES: Column = ("bytes", "Bytes", |figures| Some(figures.bytes));
const RECIPIENTS: Column = ("recipients", "Deliveries", |figures| figures.recipients);
const WAKEUPS: Column = ("wakeups", "Wake-ups", |figures| figures.wakeups);
const INLINE: Column = ("inline_messages", "Messages on the inline lane", |figures| figures.inline);
const PEAK_SIZE: Column = ("peak_size_bytes", "The longest message", |figures| Some(figures.peak_size));
const PEAK_RECIPIENTS: Column = ("peak_recipients", "The most recipients", |figures| figures.peak_recipients);

pub fn families(tally: &Tally, watch: &Watch) -> Vec<Family> {
    let most = if output::wants_full() { usize::MAX } else { BUSIEST };
    let members = tally.members.rows().into_iter().take(most).map(|((kind, member), figures)| {
        let (interface, name) = (member.interface.clone(), member.name.clone());
        (vec![("type", kind.name().into()), ("interface", interface), ("member", name)], *figures)
    });
    let peers = tally.peers.rows().into_iter().take(most).map(|(name, figures)| {
        let process = watch.peer(name).and_then(|known| known.process.name.clone());
        let well_known = watch.peer(name).and_then(|known| known.well_known_names().first().cloned());
        let [process, well_known] = [process, well_known].map(Option::unwrap_or_default);
        let labels = vec![("connection", name.clone()), ("process", process), ("name", well_known)];
        ((labels.clone(), watch.vouch(&figures.sent)), (labels, watch.vouch(&figures.received)))
    });
    let (sent, received): (Vec<_>, Vec<_>) = peers.unzip();

    let family = |name, kind, help| Family::new(&format!("dbus_sample_{name}"), kind, help);
    let powers = |range: std::ops::RangeInclusive<u32>| range.map(|power| 1 << power);
    let mut families = vec![
        family("duration_seconds", Kind::Gauge, "How long the sample took.")
            .of(Some(watch.elapsed().as_secs_f64())),
        family("lost_messages", Kind::Gauge, "Messages that the sample lacks.")
            .of(watch.lost().map(|lost| lost as f64)),
        family("message_size_bytes", Kind::Histogram, "The sizes of the sample's messages.").histogram(
            &tally.sizes,
            tally.total.bytes,
            powers(6..=20),
        ),
    ];
    let sums = [MESSAGES, BYTES, RECIPIENTS, WAKEUPS, INLINE];
    families.extend(table("", "in the sample", &sums, &[(Vec::new(), watch.vouch(&tally.total))]));
    let columns = [&sums[..], &[PEAK_SIZE, PEAK_RECIPIENTS]].concat();
    families.extend(table("member_", "of a member in the sample", &columns, &members.collect::<Vec<_>>()));
    families.extend(table("sent_", "from a peer in the sample", &sums, &sent));
    if watch.knows_recipients() {
        families.extend(table(
            "received_",
            "for a peer in the sample",
            &[MESSAGES, BYTES, WAKEUPS],
            &received,
        ));
        let (sum, bounds) = (tally.total.recipients.unwrap_or(0), [0].into_iter().chain(powers(0..=10)));
        let help = "How many recipients the sample's messages had.";
        families.push(family("message_recipients", Kind::Histogram, help).histogram(
            &tally.recipients,
            sum,
            bounds,
        ));
    }
    families
}

fn table(prefix: &str, whose: &str, columns: &[Column], rows: &[(Labels, Figures)]) -> Vec<Family> {
    let family = |(name, what, figure): &Column| {
        Family::new(&format!("dbus_sample_{prefix}{name}"), Kind::Gauge, &format!("{what} {whose}."))
            .with(rows.iter().map(|(labels, figures)| (labels.clone(), figure(figures))))
    };
    columns.iter().map(family).collect()
}
