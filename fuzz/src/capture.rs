//! Any file can be read and tallied, and what was read means the same once Busway has written it.

use busway_capture::{Reader, Tally, Writer};

use crate::Target;

pub const TARGET: Target = Target { name: "capture", check, seeds };

const PCAPNG: &[u8] = include_bytes!("../../busd/capture/tests/capture/version-1.pcapng");

fn check(input: &[u8]) -> bool {
    let Ok(mut reader) = Reader::new(input) else { return false };
    let (mut tally, mut writer) = (Tally::default(), Writer::new(Vec::new(), usize::MAX).unwrap());
    let mut written = Vec::new();
    while let Ok(Some(record)) = reader.read() {
        assert!(record.bytes.len() <= record.len);
        tally.add(&record);
        // Not every time fits in 64 bits of nanoseconds.
        if writer.write(&record).is_ok() {
            written.push(format!("{record:?}"));
        }
    }
    assert_eq!(tally.sizes.count(), tally.total.messages);

    let file = writer.into_inner();
    let mut again = Reader::new(&file[..]).unwrap();
    for record in written {
        assert_eq!(format!("{:?}", again.read().unwrap().unwrap()), record);
    }
    reader.flaw().is_none()
}

fn seeds() -> Vec<Vec<u8>> {
    let pcap = |number: fn(u32) -> [u8; 4], version| {
        let mut file = [0xa1b2_c3d4, version, 0, 0, 1 << 27, 231].map(number).concat();
        let mut reader = Reader::new(PCAPNG).unwrap();
        while let Some(record) = reader.read().unwrap() {
            let [kept, len] = [record.bytes.len(), record.len].map(|len| u32::try_from(len).unwrap());
            file.extend([1, 2, kept, len].map(number).concat().iter().chain(record.bytes));
        }
        file
    };
    vec![PCAPNG.into(), pcap(u32::to_le_bytes, 0x0004_0002), pcap(u32::to_be_bytes, 0x0002_0004)]
}
