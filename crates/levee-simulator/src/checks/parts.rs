//! What an entry is made of, and what that does to its life.

use std::time::Duration;

use super::history::{Answer, History, Load, NEVER, Product, Read};

impl Load {
    /// Whether the cache is told for how long its result is good.
    pub(super) fn has_life(&self) -> bool {
        !matches!(self.product, Product::Private | Product::Rejected)
    }
}

impl History {
    /// The reads of callers, and then those of loads.
    pub(super) fn all_reads(&self) -> impl Iterator<Item = &Read> {
        self.reads.iter().chain(self.calls().flat_map(|load| &load.parts))
    }

    /// One load for each call of the origin.
    pub(super) fn calls(&self) -> impl Iterator<Item = &Load> {
        let is_first = |number, load: &Load| load.batch.is_none_or(|first| first == number);
        self.loads.iter().filter(move |&(&number, load)| is_first(number, load)).map(|it| it.1)
    }

    /// The load whose body `read` got.
    pub(super) fn load_of(&self, read: &Read) -> Option<&Load> {
        let Answer::Body { load, .. } = read.answer else { return None };
        self.loads.get(&load)
    }

    /// The reads that went into `load`, at any depth.
    pub(super) fn parts_of<'a>(&'a self, load: &'a Load) -> Vec<&'a Read> {
        let mut parts = Vec::from_iter(&load.parts);
        let mut next = 0;
        while let Some(&part) = parts.get(next) {
            parts.extend(self.load_of(part).into_iter().flat_map(|load| &load.parts));
            next += 1;
        }
        parts
    }

    /// When the first part of `load` ends, if `end` says that of each. A stale one had ended already.
    /// A value outlives the one that it replaces, even if it is made from that.
    pub(super) fn end_of_parts(&self, load: &Load, end: &impl Fn(&Load) -> Duration) -> Duration {
        let end_of = |part: &Read| match (&part.answer, self.load_of(part)) {
            _ if self.is_predecessor(load, part) => NEVER,
            (Answer::Body { stale: true, .. }, _) => Duration::ZERO,
            (_, Some(part)) if part.has_life() => end(part).min(self.end_of_parts(part, end)),
            (_, Some(part)) => self.end_of_parts(part, end),
            (_, None) => NEVER,
        };
        load.parts.iter().map(end_of).min().unwrap_or(NEVER)
    }

    /// Whether `load`, or a part of it, was made from the value that it replaced.
    pub(super) fn has_read_predecessor(&self, load: &Load) -> bool {
        let inner = self.parts_of(load).into_iter().filter_map(|part| self.load_of(part));
        inner.chain([load]).any(|it| it.parts.iter().any(|part| self.is_predecessor(it, part)))
    }

    fn is_predecessor(&self, load: &Load, part: &Read) -> bool {
        self.is_making(load, part.key) && self.load_of(part).is_some_and(|it| it.began < load.began)
    }

    /// Whether the call of the origin that `load` belongs to is for `key`.
    pub(super) fn is_making(&self, load: &Load, key: u32) -> bool {
        let batch = load.batch.into_iter().flat_map(|first| self.loads.range(first..));
        let mut batch = batch.map(|(_, other)| other).take_while(|it| it.batch == load.batch);
        load.key == key || batch.any(|other| other.key == key)
    }

    /// The loads around `load`, the nearest first.
    pub(super) fn around<'a>(&'a self, load: &Load) -> impl Iterator<Item = &'a Load> + use<'a> {
        let outer = |load: &Load| self.loads.get(&load.outer?);
        std::iter::successors(outer(load), move |load| outer(load))
    }
}
