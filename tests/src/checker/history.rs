//! What a fleet was asked and what it answered. Times count from the start of the run.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// No request takes this long and no entry lives this long, so older events prove nothing.
const HORIZON: Duration = Duration::from_secs(40);

/// What an invalidation names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Tag(u32),
    /// A typed key or a path.
    Key(u32),
    Namespace,
}

/// One call to the origin. Its number is the body, so every answer names the load that made it.
#[derive(Clone, Debug)]
pub(super) struct Load {
    pub instance: usize,
    pub key: u32,
    pub tags: Vec<u32>,
    pub began: Duration,
    pub ended: Duration,
    pub ttl: Duration,
    /// The longer of the two stale windows.
    pub stale_window: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Purge {
    pub instance: usize,
    pub target: Target,
    pub began: Duration,
    pub returned: Duration,
    /// When Redis is known to have had it.
    pub acknowledged: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(super) struct Read {
    /// `None` is the witness, whose every fresh answer comes from a read of Redis of its own.
    pub instance: Option<usize>,
    pub key: u32,
    pub began: Duration,
    pub ended: Duration,
    pub answer: Answer,
}

#[derive(Clone, Debug)]
pub(super) enum Answer {
    Body {
        load: u64,
        stale: bool,
    },
    /// The origin's own failure, or a miss of the witness.
    Nothing,
    /// An error or a body that the origin never gave.
    Broken(String),
}

#[derive(Debug, Default)]
pub(super) struct History {
    pub loads: BTreeMap<u64, Load>,
    /// Each list is in the order of `began`.
    purges: HashMap<Target, Vec<Purge>>,
    /// The instance and target of each purge that is not acknowledged.
    queued: Vec<(usize, Target)>,
    pub reads: Vec<Read>,
}

impl History {
    /// An instance sends its invalidations in order, so one that is acknowledged vouches for those
    /// that were queued before it.
    pub fn add_purge(&mut self, purge: Purge) {
        let list = self.purges.entry(purge.target).or_default();
        list.insert(list.partition_point(|other| other.began <= purge.began), purge);
        if purge.acknowledged.is_none() {
            return self.queued.push((purge.instance, purge.target));
        }
        for (_, target) in self.queued.extract_if(.., |(instance, _)| *instance == purge.instance) {
            for earlier in self.purges.entry(target).or_default() {
                if earlier.instance == purge.instance && earlier.returned < purge.began {
                    earlier.acknowledged = earlier.acknowledged.or(purge.acknowledged);
                }
            }
        }
    }

    /// A failover may have undone what Redis acknowledged after `from`. By `until` it is replayed.
    pub fn postpone(&mut self, from: Duration, until: Duration) {
        for purge in self.purges.values_mut().flatten() {
            if let Some(at) = purge.acknowledged.as_mut().filter(|at| **at >= from) {
                *at = until.max(*at);
            }
        }
    }

    /// The purges that name `load`, began after it, and had returned by `time`.
    pub fn purges_of(&self, load: &Load, time: Duration) -> impl Iterator<Item = &Purge> {
        let tags = load.tags.iter().copied().map(Target::Tag);
        let targets = tags.chain([Target::Key(load.key), Target::Namespace]);
        targets.filter_map(|target| self.purges.get(&target)).flat_map(move |list| {
            let later = &list[list.partition_point(|purge| purge.began <= load.began)..];
            let begun = later.iter().take_while(move |purge| purge.began < time);
            begun.filter(move |purge| purge.returned < time)
        })
    }

    /// Drops the reads, and all that later reads cannot refer to.
    pub fn forget(&mut self, now: Duration) {
        self.reads.clear();
        self.loads.retain(|_, load| load.ended + HORIZON > now);
        for list in self.purges.values_mut() {
            list.retain(|purge| purge.returned + HORIZON > now);
        }
    }
}
