//! The feeds' operations that have no safe wrapper.

#![allow(unsafe_code)]

use crate::sys::{Mapping, Plain, Shared, set_option};
use busway_shared::feed::{Board, Filter, Offsets};
use std::cell::UnsafeCell;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

// SAFETY: the type is `repr(C)`, holds only integers and has no padding.
unsafe impl aya::Pod for Plain<Filter> {}
// SAFETY: the type is `repr(C)`, holds only integers and has no padding.
unsafe impl aya::Pod for Plain<Offsets> {}
// SAFETY: all of it is inside the cell.
unsafe impl Shared for UnsafeCell<Board> {}

/// The board, in this process's memory.
pub struct MappedBoard(Mapping<UnsafeCell<Board>, 1>);

impl MappedBoard {
    pub fn new(map: BorrowedFd<'_>) -> io::Result<Self> {
        Mapping::new(map).map(Self)
    }

    /// Must not be kept across a send, in which the filters write to it.
    pub fn get(&mut self) -> &mut Board {
        // SAFETY: it begins as zeros, which are valid, and the filters write only valid values. They do so only
        // inside the sends of this board's publisher, which borrows it anew afterwards.
        unsafe { &mut *self.0[0].get() }
    }
}

pub fn attach_filter(socket: BorrowedFd<'_>, program: BorrowedFd<'_>) -> io::Result<()> {
    set_option(socket, libc::SO_ATTACH_BPF, program.as_raw_fd())
}

/// Makes a socket's filter permanent, whatever capabilities its holder has.
pub fn lock_filter(socket: BorrowedFd<'_>) -> io::Result<()> {
    set_option(socket, libc::SO_LOCK_FILTER, 1)
}
