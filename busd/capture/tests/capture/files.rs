use busway_capture::{Flaw, Identity, Lane, Reader, Record, Writer};
use busway_tests::{Message, Value};

use crate::{at, awake, delivered, from, woken};

/// Written by the first version of the writer. It must stay readable, so it is never written again.
const SAMPLE: &[u8] = include_bytes!("version-1.pcapng");

fn service() -> Identity {
    Identity {
        connection: ":1.2".into(),
        name: Some("a.Service".into()),
        pid: Some(42),
        process: Some("my service".into()),
    }
}

/// What the sample holds.
fn with_records<T>(work: impl FnOnce(&[Record<'_>]) -> T) -> T {
    let call = from(":1.1", 1, Message::call("a.Service", "Ask"));
    let reply = from(":1.2", 1, Message::reply_to(":1.1", 1).big_endian(true));
    let signal = from(":1.2", 2, Message::signal("Tell").arg(Value::pattern(1000)));
    let stray = from(":1.3", 1, Message::reply_to(":1.4", 9));
    let cut = |time| Record { bytes: &signal[..128], ..at(time, &signal) };
    work(&[
        delivered(at(1, &call), Lane::Inline, &[woken(2)]),
        delivered(at(20_001, &reply), Lane::Daemon, &[awake(1)]),
        delivered(cut(30_000), Lane::Daemon, &[woken(1), awake(3), woken(u64::MAX)]),
        delivered(cut(40_000), Lane::Inline, &[]),
        delivered(at(50_000, &stray), Lane::Unknown, &[awake(4)]),
        at(60_000, &stray),
    ])
}

fn written(records: &[Record<'_>]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), 128).unwrap();
    writer.lost(3).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    writer.introduce(&service()).unwrap();
    writer.lost(7).unwrap();
    writer.into_inner()
}

fn spelled(records: &[Record<'_>]) -> Vec<String> {
    records.iter().map(|record| format!("{record:?}")).collect()
}

fn read(file: &[u8]) -> (Vec<String>, Vec<Identity>, Reader<&[u8]>) {
    let (mut reader, mut records, mut met) = (Reader::new(file).unwrap(), Vec::new(), Vec::new());
    while let Some(record) = reader.read_noting(|identity| met.push(identity)).unwrap() {
        records.extend(spelled(&[record]));
    }
    (records, met, reader)
}

fn replaced(file: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = file.windows(old.len()).position(|bytes| bytes == old.as_bytes()).unwrap();
    [&file[..at], new.as_bytes(), &file[at + old.len()..]].concat()
}

#[test]
fn the_first_version_reads_as_todays_does() {
    for file in [SAMPLE, &with_records(written)] {
        let (records, met, reader) = read(file);
        assert_eq!((records, met), (with_records(spelled), vec![service()]));
        assert_eq!((reader.lost(), reader.flaw(), reader.has_newer_notes()), (Some(7), None, false));
    }
}

#[test]
fn a_cut_anywhere_leaves_the_messages_before_it() {
    let (all, mut unnoticed) = (with_records(spelled), 0);
    for len in (0..SAMPLE.len()).skip_while(|&len| Reader::new(&SAMPLE[..len]).is_err()) {
        let (records, _, reader) = read(&SAMPLE[..len]);
        assert!(all.starts_with(&records));
        match reader.flaw() {
            Some(&Flaw::CutOff { at }) => assert_eq!(read(&SAMPLE[..at.try_into().unwrap()]).0, records),
            Some(flaw) => panic!("{len}: {flaw}"),
            None => unnoticed += 1,
        }
    }
    assert_eq!(unnoticed, 10, "only a cut between two of the eleven blocks");
}

#[test]
fn zeros_or_a_wild_length_are_damage() {
    for tail in [[0; 64], [0x7c; 64]] {
        let file = [SAMPLE, &tail].concat();
        let (records, _, reader) = read(&file);
        assert_eq!(records.len(), 6);
        assert!(matches!(reader.flaw(), Some(&Flaw::Damaged { at, .. }) if at == SAMPLE.len() as u64));
    }
}

#[test]
fn files_that_were_joined_add_their_losses() {
    let file = SAMPLE.repeat(2);
    let (records, _, reader) = read(&file);
    assert_eq!((records.len(), reader.lost()), (12, Some(14)));
}

#[test]
fn a_note_of_another_version_or_without_sense_tells_nothing() {
    for (old, new, is_newer) in [("busway/1", "busway/2", true), ("to=2*", "to=x*", false)] {
        let file = replaced(SAMPLE, old, new);
        let (records, _, reader) = read(&file);
        assert!(records[0].ends_with("delivery: None }") && records[1].contains("Daemon"));
        assert_eq!(reader.has_newer_notes(), is_newer);
    }
}

#[test]
fn more_recipients_than_one_comment_holds_are_all_kept() {
    let signal = from(":1.1", 1, Message::signal("Wide"));
    let recipients: Vec<_> = (0..20_000).map(|n| woken(u64::MAX - n)).collect();
    let records = [delivered(at(0, &signal), Lane::Daemon, &recipients)];
    assert!(read(&written(&records)).0 == spelled(&records));
}

#[test]
fn the_name_of_a_process_cannot_pose_as_a_key() {
    let identity =
        Identity { name: None, pid: None, process: Some("a pid=1 name=a.b\n".into()), ..service() };
    let mut writer = Writer::new(Vec::new(), 128).unwrap();
    writer.introduce(&identity).unwrap();
    let file = writer.into_inner();
    let (_, met, reader) = read(&file);
    assert_eq!((met, reader.lost()), (vec![identity], None));
}
