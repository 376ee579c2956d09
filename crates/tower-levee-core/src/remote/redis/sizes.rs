//! What recent reads say about the size of the next reply.
//!
//! `MGET` cannot bound its reply. That is safe for a few hundred entries that this release wrote,
//! since each is small or a stub. Other reads go through `read.lua`, which costs Redis more.

use parking_lot::Mutex;

use super::stub::{LARGEST_INLINE, Place, Stub};

/// The most entries that are asked for with `MGET` at one time.
const MOST_UNBOUNDED: usize = 512;

/// The same before any reply has shown how large they are.
const MOST_UNBOUNDED_UNSEEN: usize = 128;

/// Release 0.1.0 stores values of any size under an entry's name. A connection is wary of those for
/// this many reads after it has met one, and after its start in a namespace which that release has used.
const WARY_READS: usize = 2048;
const MOST_UNBOUNDED_AT_THE_START: usize = 4;

/// The expected size follows smaller entries over about this many reads, and larger ones at once.
const SMOOTHING: usize = 256;

pub(super) struct Sizes {
    expected: usize,
    unbounded_in_flight: usize,
    wary_reads_left: usize,
    has_met_oversized: bool,
    has_seen_any: bool,
}

impl Sizes {
    /// `is_wary` says that the namespace may have such values from the start.
    pub fn new(is_wary: bool) -> Self {
        Self {
            expected: 1 << 10,
            unbounded_in_flight: 0,
            wary_reads_left: if is_wary { WARY_READS } else { 0 },
            has_met_oversized: false,
            has_seen_any: false,
        }
    }

    /// The bytes that the next entry is likely to have.
    pub fn expected(&self) -> usize {
        self.expected
    }

    /// Starts a read of `entries`. Gives the bound that its reply needs, or `None` for `MGET`.
    fn begin(&mut self, entries: usize) -> Option<usize> {
        let most = match self.wary_reads_left {
            0 if self.has_seen_any => MOST_UNBOUNDED,
            0 => MOST_UNBOUNDED_UNSEEN,
            _ if self.has_met_oversized => 0,
            _ => MOST_UNBOUNDED_AT_THE_START,
        };
        if entries > 0 && self.unbounded_in_flight + entries > most {
            return Some((2 * entries * self.expected).max(LARGEST_INLINE));
        }
        self.unbounded_in_flight += entries;
        None
    }

    /// Ends a read that [`begin`](Self::begin) has given `bound`, whether or not it was answered.
    fn end(&mut self, entries: usize, bound: Option<usize>, found: &Found) {
        if bound.is_none() {
            self.unbounded_in_flight -= entries;
        }
        self.wary_reads_left = self.wary_reads_left.saturating_sub(found.entries);
        if found.has_oversized {
            (self.wary_reads_left, self.has_met_oversized) = (WARY_READS, true);
        }
        if let Some(mean) = found.bytes.checked_div(found.entries) {
            self.has_seen_any = true;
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
