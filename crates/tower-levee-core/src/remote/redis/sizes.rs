//! What recent reads say about the size of the next reply.
//!
//! `MGET` cannot bound its reply, so a connection asks for more entries with it only as replies show
//! that this is safe. Other reads go through `read.lua`, which costs Redis more.

use parking_lot::Mutex;

use super::stub::{LARGEST_INLINE, Place, Stub};

/// The most entries that are asked for with `MGET` at one time. They come to 4 MiB at most, since each
/// is small or a stub.
const MOST_UNBOUNDED: isize = 256;

/// The same on a new connection. Each entry that is read allows one more.
const FIRST_UNBOUNDED: isize = 4;

/// Release 0.1.0 stores values of any size under an entry's name. After one of those, this many reads
/// are bounded.
const WARY_READS: isize = 2048;

/// A bounded reply has room for at least this many bytes for each entry.
const LEAST_ROOM: usize = 2 << 10;

/// The expected size follows smaller entries over about this many reads, and larger ones at once.
const SMOOTHING: usize = 256;

pub(super) struct Sizes {
    expected: usize,
    unbounded_in_flight: usize,
    /// How many entries may be asked for with `MGET`, if it is positive.
    credit: isize,
}

impl Sizes {
    pub fn new() -> Self {
        Self { expected: 1 << 10, unbounded_in_flight: 0, credit: FIRST_UNBOUNDED }
    }

    /// The bytes that the next entry is likely to have.
    pub fn expected(&self) -> usize {
        self.expected
    }

    /// Starts a read of `entries`. Gives the bound that its reply needs, or `None` for `MGET`.
    fn begin(&mut self, entries: usize) -> Option<usize> {
        let most = usize::try_from(self.credit).unwrap_or(0);
        if entries > 0 && self.unbounded_in_flight + entries > most {
            return Some((entries * LEAST_ROOM.max(2 * self.expected)).max(LARGEST_INLINE));
        }
        self.unbounded_in_flight += entries;
        None
    }

    /// Ends a read that [`begin`](Self::begin) has given `bound`, whether or not it was answered.
    fn end(&mut self, entries: usize, bound: Option<usize>, found: &Found) {
        if bound.is_none() {
            self.unbounded_in_flight -= entries;
        }
        self.credit = match found.has_oversized {
            true => -WARY_READS,
            false => self.credit.saturating_add_unsigned(found.entries).min(MOST_UNBOUNDED),
        };
        if let Some(mean) = found.bytes.checked_div(found.entries) {
            let excess = self.expected.saturating_sub(mean);
            self.expected = mean + excess - excess * found.entries.min(SMOOTHING) / SMOOTHING;
        }
    }
}

/// The sizes of what one batch has found.
#[derive(Default)]
struct Found {
    entries: usize,
    bytes: usize,
    has_oversized: bool,
}

/// One read under way. It ends when this is dropped.
pub(super) struct Sizing<'a> {
    sizes: &'a Mutex<Sizes>,
    entries: usize,
    bound: Option<usize>,
    found: Found,
}

impl<'a> Sizing<'a> {
    pub fn begin(sizes: &'a Mutex<Sizes>, entries: usize) -> Self {
        Self { sizes, entries, bound: sizes.lock().begin(entries), found: Found::default() }
    }

    /// The bound that its reply needs, or `None` for `MGET`.
    pub fn bound(&self) -> Option<usize> {
        self.bound
    }

    /// Adds an entry, which is empty if it is missing.
    pub fn add(&mut self, value: &[u8]) {
        let left_out = Stub::parse(value).filter(|stub| stub.place == Place::Entry);
        let len = left_out.map_or(value.len(), |stub| stub.len);
        self.found.entries += 1;
        if len > LARGEST_INLINE {
            self.found.has_oversized = true;
        } else {
            self.found.bytes += len;
        }
    }

    pub fn bytes(&self) -> usize {
        self.found.bytes
    }
}

impl Drop for Sizing<'_> {
    fn drop(&mut self) {
        self.sizes.lock().end(self.entries, self.bound, &self.found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mget_is_earned_by_small_entries_and_lost_by_one_that_is_oversized() {
        let sizes = Mutex::new(Sizes::new());
        let is_mget = |entries| Sizing::begin(&sizes, entries).bound().is_none();
        let read =
            |count, len| (0..count).for_each(|_| Sizing::begin(&sizes, 1).add(&vec![1; len]));
        assert_eq!([4, 5].map(is_mget), [true, false]);
        read(500, 100);
        assert_eq!([256, 257].map(is_mget), [true, false]);
        read(1, LARGEST_INLINE + 1);
        read(2000, 100);
        assert_eq!([0, 1].map(is_mget), [true, false]);
    }
}
