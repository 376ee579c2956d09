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
    pub(super) fn end_of_parts(&self, load: &Load, end: impl Fn(&Load) -> Duration) -> Duration {
        let end_of = |part: &Read| match part.answer {
            Answer::Body { stale: true, .. } => Duration::ZERO,
            _ => self.load_of(part).filter(|load| load.has_life()).map_or(NEVER, &end),
        };
        self.parts_of(load).into_iter().map(end_of).min().unwrap_or(NEVER)
    }

    /// The loads around `load`, the nearest first.
    pub(super) fn around<'a>(&'a self, load: &Load) -> impl Iterator<Item = &'a Load> + use<'a> {
        let outer = |load: &Load| self.loads.get(&load.outer?);
        std::iter::successors(outer(load), move |load| outer(load))
    }
}
