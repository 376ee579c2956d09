//! The last few loads of each page, and what a new load shows beside them.

use super::evidence::Evidence;
use super::input_set::InputSet;
use super::sample::{Fingerprint, Sample};
use crate::runtime::Time;

const PAGES: usize = 512;
const LOADS_PER_PAGE: usize = 8;

/// What the engine knows of a load that has ended.
pub(crate) struct Circumstances<'a> {
    /// The fingerprint of its key.
    pub key: u64,
    pub is_refresh: bool,
    /// A fresh entry under its key would have spared it.
    pub is_miss: bool,
    /// The origin gave no whole answer, which says nothing about the inputs.
    pub has_failed: bool,
    /// It is a success that is not stored, so its body has not been read.
    pub is_unread: bool,
    pub began: Time,
    pub fresh_until: Time,
    /// The ledger's position when it began.
    pub position: u64,
    /// Whether a purge has named one of its tags after a position.
    pub is_purged_since: &'a dyn Fn(u64) -> bool,
}

/// Each page has one cell, and starts afresh if it has lost that to another.
pub(super) struct Pages(Box<[Page]>);

#[derive(Default)]
pub(super) struct Page {
    id: Fingerprint,
    last_key: Option<u64>,
    /// The oldest comes first.
    loads: Vec<PastLoad>,
}

struct PastLoad {
    /// The number that the layer's evidence has for each input, and a hash of its values.
    inputs: Box<[(u8, u32)]>,
    rest: Fingerprint,
    response: Option<Fingerprint>,
    variant: Option<Fingerprint>,
    is_unread: bool,
    position: u64,
    /// The end of its entry, or of the earlier one that could have answered its request.
    fresh_until: Time,
}

impl Default for Pages {
    fn default() -> Self {
        Self((0..PAGES).map(|_| Page::default()).collect())
    }
}

impl Pages {
    pub fn get(&mut self, id: Fingerprint) -> &mut Page {
        let page = &mut self.0[id.0 as usize % PAGES];
        if page.id != id {
            *page = Page { id, ..Page::default() };
        }
        page
    }
}

impl Page {
    /// Notes a load of `key`, and says whether the last one had another.
    pub fn follows_another_key(&mut self, key: u64) -> bool {
        self.last_key.replace(key).is_some_and(|last| last != key)
    }

    /// Adds to `evidence` what a load shows beside the earlier ones, and then remembers it.
    pub fn compare(&mut self, sample: &Sample<'_>, load: &Circumstances, evidence: &mut Evidence) {
        if load.has_failed || (load.is_purged_since)(load.position) {
            return;
        }
        let mut new = PastLoad::new(sample, load, evidence);

        // A response from before a purge, or from before its key gave another, is out of date.
        self.loads.retain(|old| !(load.is_purged_since)(old.position));
        let is_outdated = |old: &PastLoad| old.has_key_of(&new) && old.response != new.response;
        if self.loads.iter().any(is_outdated) {
            self.loads.retain(|old| !old.is_comparable(&new) || old.response == new.response);
        }

        let comparable = || self.loads.iter().rev().filter(|old| old.is_comparable(&new));
        for old in comparable() {
            if old.response != new.response {
                evidence.add_conflict(old.difference(&new));
            } else if old.is_unread || new.is_unread {
                evidence.add_unread_pair(old.difference(&new));
            }
        }

        let could_answer = |old: &&PastLoad| {
            let is_same = new.response.is_some() && old.response == new.response;
            load.is_miss && is_same && load.began < old.fresh_until && old.has_order_of(&new)
        };
        let closest = (comparable().filter(could_answer))
            .map(|old| (old.difference(&new), old.fresh_until))
            .filter(|&(inputs, _)| !evidence.refutes(inputs))
            .min_by_key(|(inputs, _)| inputs.len());
        // With no difference, the key's own entry was evicted, and no option would have helped.
        if let Some((inputs, fresh_until)) = closest.filter(|(inputs, _)| !inputs.is_empty()) {
            evidence.add_saving(inputs, sample.route);
            new.fresh_until = fresh_until;
        }
        self.remember(new);
    }

    /// Keeps as many different responses as it can, since a rare one is what refutes advice.
    fn remember(&mut self, new: PastLoad) {
        self.loads.retain(|old| !old.has_key_of(&new));
        if self.loads.len() == LOADS_PER_PAGE {
            let is_repeated = |at: &usize| {
                let mut later = self.loads[at + 1..].iter().chain([&new]);
                later.any(|later| later.response == self.loads[*at].response)
            };
            let least_useful = (0..LOADS_PER_PAGE).find(is_repeated).unwrap_or(0);
            self.loads.remove(least_useful);
        }
        self.loads.push(new);
    }
}

impl PastLoad {
    fn new(sample: &Sample<'_>, load: &Circumstances, evidence: &mut Evidence) -> Self {
        let (mut inputs, mut rest) = (Vec::<(u8, Fingerprint)>::new(), sample.rest);
        for input in &sample.inputs {
            let Some(number) = evidence.number(input) else {
                rest = rest.and([input.kind as u8]).and(&*input.name).and_print(input.value);
                continue;
            };
            match inputs.iter_mut().find(|(known, _)| *known == number) {
                Some((_, values)) => *values = values.and_print(input.value),
                None => inputs.push((number, input.value)),
            }
        }
        Self {
            inputs: inputs.iter().map(|&(number, values)| (number, values.0 as u32)).collect(),
            rest,
            response: sample.response,
            variant: sample.variant,
            is_unread: load.is_unread,
            position: load.position,
            fresh_until: load.fresh_until,
        }
    }

    /// Whether only their inputs could make their responses differ.
    fn is_comparable(&self, other: &Self) -> bool {
        let are_two_variants = self.variant.zip(other.variant).is_some_and(|(a, b)| a != b);
        self.rest == other.rest && !are_two_variants
    }

    fn has_key_of(&self, other: &Self) -> bool {
        self.is_comparable(other) && self.inputs == other.inputs
    }

    /// The inputs that only one of them has, or that have other values.
    fn difference(&self, other: &Self) -> InputSet {
        self.inputs_not_in(other) | other.inputs_not_in(self)
    }

    fn inputs_not_in(&self, other: &Self) -> InputSet {
        let own = self.inputs.iter().filter(|input| !other.inputs.contains(input));
        own.map(|&(number, _)| InputSet::of(number)).collect()
    }

    /// Whether the inputs that they share come in one order. `?a=1&b=2` and `?b=2&a=1` are two keys.
    fn has_order_of(&self, other: &Self) -> bool {
        let ours = self.inputs.iter().filter(|input| other.inputs.contains(input));
        ours.eq(other.inputs.iter().filter(|input| self.inputs.contains(input)))
    }
}
