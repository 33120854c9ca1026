//! The bytes of a write, read where the caller left them.

use super::sys::Piece;

/// What is left of a list of pieces.
#[derive(Clone, Copy)]
pub struct Gather<'a> {
    /// Empty only if nothing is left.
    first: &'a [u8],
    rest: &'a [Piece<'a>],
    /// The caller's own list, until something is skipped.
    whole: Option<&'a [Piece<'a>]>,
}

impl<'a> Gather<'a> {
    pub fn new(pieces: &'a [Piece<'a>]) -> Self {
        Self { whole: Some(pieces), ..Self { first: &[], rest: pieces, whole: None }.skip(0) }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    pub fn whole(&self) -> Option<&'a [Piece<'a>]> {
        self.whole
    }

    pub fn skip(self, mut count: usize) -> Self {
        let Self { mut first, mut rest, .. } = self;
        while count >= first.len() {
            let Some((next, others)) = rest.split_first() else { break };
            count -= first.len();
            (first, rest) = (next.bytes(), others);
        }
        Self { first: first.get(count..).unwrap_or_default(), rest, whole: None }
    }

    /// The first `len` bytes, or all if there are fewer, as slices that are not empty.
    pub fn slices(self, len: usize) -> impl Iterator<Item = &'a [u8]> {
        let all = core::iter::once(self.first).chain(self.rest.iter().map(|piece| piece.bytes()));
        all.filter(|slice| !slice.is_empty()).scan(len, |left, slice| {
            let taken = slice.get(..*left).unwrap_or(slice);
            *left -= taken.len();
            (!taken.is_empty()).then_some(taken)
        })
    }

    /// The `N` bytes at `offset`.
    #[inline]
    pub fn read<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        match self.first.get(offset..).and_then(<[u8]>::first_chunk) {
            Some(bytes) => Some(*bytes),
            None => {
                let mut bytes = [0; N];
                self.read_across(offset, &mut bytes).map(|()| bytes)
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn read_across(&self, offset: usize, bytes: &mut [u8]) -> Option<()> {
        let mut source = self.skip(offset).slices(bytes.len()).flatten();
        for byte in bytes {
            *byte = *source.next()?;
        }
        Some(())
    }
}

/// A list of pieces for one system call.
pub struct List<'a> {
    pieces: [Piece<'a>; 16],
    count: usize,
}

impl<'a> List<'a> {
    pub fn new() -> Self {
        Self { pieces: [Piece::EMPTY; _], count: 0 }
    }

    /// Fails if the list is full.
    pub fn push(&mut self, bytes: &'a [u8]) -> Option<()> {
        *self.pieces.get_mut(self.count)? = Piece::new(bytes);
        self.count += 1;
        Some(())
    }

    /// Adds the first `len` bytes of `source`. Fails if it has fewer, or once the list is full.
    #[inline]
    pub fn extend(&mut self, source: Gather<'a>, len: usize) -> Option<()> {
        if let Some(bytes) = source.first.get(..len) {
            return self.push(bytes);
        }
        let mut added = 0;
        for slice in source.slices(len) {
            self.push(slice)?;
            added += slice.len();
        }
        (added == len).then_some(())
    }

    pub fn pieces(&self) -> &[Piece<'a>] {
        self.pieces.get(..self.count).unwrap_or_default()
    }
}
