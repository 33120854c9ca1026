//! The one call that has no safe wrapper.

#![allow(unsafe_code)]

use std::fs::File;

use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

/// Makes a tap or tun device in this thread's namespace. What is written to the file arrives on the device, which
/// goes with the file.
pub fn tun(name: &str, is_ethernet: bool) -> File {
    const TUNSETIFF: Opcode = opcode::write::<i32>(b'T', 202);
    const IFF_NO_PI: u16 = 0x1000;
    let file = File::options().read(true).write(true).open("/dev/net/tun");
    let file = file.unwrap_or_else(|error| busway_tests::skip(format!("cannot open /dev/net/tun: {error}")));
    let mut request = [0u8; 40];
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[16..18].copy_from_slice(&(IFF_NO_PI | if is_ethernet { 2 } else { 1 }).to_ne_bytes());
    // SAFETY: this request reads and writes one `ifreq`, which has at most 40 bytes.
    unsafe { ioctl(&file, Updater::<TUNSETIFF, _>::new(&mut request)) }.expect("TUNSETIFF");
    file
}
