//! Checks a history against the promises.
//!
//! No rule waits out a guessed delay. Where the promise is "in milliseconds", the rule asks for
//! proof that the instance has caught up with the bus, and from then on allows nothing.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use super::history::{Answer, History, Load, Purge, Read};

/// The cache dates an entry when the load has returned, which a busy machine can delay.
const LONGEST_PREEMPTION: Duration = Duration::from_secs(1);

/// What a history can get wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A request failed although the origin did not.
    Failed,
    /// The body is not one that the origin recently gave for this key.
    WrongBody,
    /// Served past its TTL without the stale mark, or past its stale window.
    TooOld,
    /// Served by the instance that had invalidated it.
    PurgedHere,
    /// Served from Redis after Redis acknowledged its purge.
    PurgedInRedis,
    /// Served by an instance that had read the bus counter since its purge.
    PurgedAndHeard,
    /// Served as fresh more than the memory TTL after its purge.
    PurgedLongAgo,
    /// An instance ran more loads at once than its limit.
    OriginLimit,
}

/// A broken rule, with the events that show it.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    pub(super) evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "violation of {:?}: {}", self.rule, self.evidence)
    }
}

pub(super) fn check(history: &History, memory_ttl: Duration) -> Vec<Violation> {
    let judge = Judge::new(history, memory_ttl);
    history.reads.iter().filter_map(|read| judge.read(read)).collect()
}

struct Judge<'a> {
    history: &'a History,
    memory_ttl: Duration,
    /// For each load, when its body was first in a caller's hands.
    first_seen: HashMap<u64, Duration>,
    /// For each instance, pairs that say "from this time on it has heard all up to that time",
    /// rising in both.
    heard: HashMap<usize, Vec<(Duration, Duration)>>,
}

impl<'a> Judge<'a> {
    fn new(history: &'a History, memory_ttl: Duration) -> Self {
        let mut judge =
            Self { history, memory_ttl, first_seen: HashMap::new(), heard: HashMap::new() };
        let mut reads: Vec<_> = history.reads.iter().collect();
        reads.sort_by_key(|read| read.ended);
        for read in reads {
            let Answer::Body { load: number, .. } = read.answer else { continue };
            let Some(load) = history.loads.get(&number) else { continue };
            judge.first_seen.entry(number).or_insert(read.ended);
            // A body that turns up on another instance went through Redis, and an instance catches
            // up with the bus between the end of a load and its store.
            let heard = judge.heard.entry(load.instance).or_default();
            if read.instance != Some(load.instance)
                && heard.last().is_none_or(|&(_, up_to)| up_to < load.ended)
            {
                heard.push((read.ended, load.ended));
            }
        }
        judge
    }

    fn read(&self, read: &Read) -> Option<Violation> {
        let broken = |rule, more: String| Violation { rule, evidence: format!("{read:?}{more}") };
        let (number, stale) = match read.answer {
            Answer::Body { load, stale } => (load, stale),
            Answer::Nothing => return None,
            Answer::Broken(ref evidence) => {
                return Some(Violation { rule: Rule::Failed, evidence: evidence.clone() });
            }
        };
        let Some(load) = self.history.loads.get(&number).filter(|load| load.key == read.key) else {
            return Some(broken(Rule::WrongBody, String::new()));
        };
        let born = self.first_seen[&number].min(load.ended + LONGEST_PREEMPTION);
        let life = load.ttl + if stale { load.stale_window } else { Duration::ZERO };
        if read.began > born + life {
            return Some(broken(Rule::TooOld, format!("\n  of {load:?}")));
        }
        self.history.purges_of(load, read.began).find_map(|purge| {
            let rule = self.forbids(purge, read, load, born, stale)?;
            Some(broken(rule, format!("\n  of {load:?}\n  after {purge:?}")))
        })
    }

    /// The rule by which `read` must not have had a body that `purge` names.
    fn forbids(
        &self,
        purge: &Purge,
        read: &Read,
        load: &Load,
        born: Duration,
        stale: bool,
    ) -> Option<Rule> {
        if read.instance == Some(purge.instance) {
            return Some(Rule::PurgedHere);
        }
        let acknowledged = purge.acknowledged.filter(|&at| at < read.began)?;
        let Some(instance) = read.instance else {
            return (!stale).then_some(Rule::PurgedInRedis);
        };
        // A load that was still running is trusted from its end.
        let trusted_from =
            acknowledged.max(if load.instance == instance { born } else { load.began });
        if self.heard_up_to(instance, read.began) > acknowledged {
            Some(Rule::PurgedAndHeard)
        } else {
            (!stale && read.began > trusted_from + self.memory_ttl).then_some(Rule::PurgedLongAgo)
        }
    }

    fn heard_up_to(&self, instance: usize, time: Duration) -> Duration {
        let heard = self.heard.get(&instance).map_or(&[][..], Vec::as_slice);
        let known = &heard[..heard.partition_point(|&(from, _)| from < time)];
        known.last().map_or(Duration::ZERO, |&(_, up_to)| up_to)
    }
}

#[cfg(test)]
mod tests {
    use super::super::history::Target;
    use super::*;

    const WITNESS: Option<usize> = None;

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    /// Load 1 is of key 7 with tag 3, on instance 0 from 10 to 20 ms. It is fresh for five seconds
    /// and may be stale for two more. The memory TTL is one second.
    struct Story(History);

    impl Story {
        fn new() -> Self {
            Self(History::default()).load(1, 0, 7, 10).read(Some(0), 19, false)
        }

        fn load(mut self, number: u64, instance: usize, key: u32, at: u64) -> Self {
            let (began, ended, ttl, stale_window) = (ms(at), ms(at + 10), ms(5000), ms(2000));
            let load = Load { instance, key, tags: vec![3], began, ended, ttl, stale_window };
            self.0.loads.insert(number, load);
            self
        }

        /// On instance 1, for 5 ms.
        fn purge(mut self, target: Target, at: u64, is_ok: bool) -> Self {
            let (began, returned) = (ms(at), ms(at + 5));
            let acknowledged = is_ok.then_some(returned);
            self.0.add_purge(Purge { instance: 1, target, began, returned, acknowledged });
            self
        }

        fn read(self, instance: Option<usize>, at: u64, stale: bool) -> Self {
            self.answer(instance, 7, at, Answer::Body { load: 1, stale })
        }

        fn answer(mut self, instance: Option<usize>, key: u32, at: u64, answer: Answer) -> Self {
            self.0.reads.push(Read { instance, key, began: ms(at), ended: ms(at + 1), answer });
            self
        }

        fn broken(&self) -> Vec<Rule> {
            check(&self.0, ms(1000)).into_iter().map(|violation| violation.rule).collect()
        }
    }

    fn purged() -> Story {
        Story::new().purge(Target::Tag(3), 100, true)
    }

    #[test]
    fn a_failure_and_a_body_of_another_key_or_of_no_load_are_caught() {
        let answered = |key, answer| Story::new().answer(Some(0), key, 30, answer).broken();
        assert_eq!(answered(7, Answer::Nothing), []);
        assert_eq!(answered(7, Answer::Broken("503".into())), [Rule::Failed]);
        assert_eq!(answered(8, Answer::Body { load: 1, stale: false }), [Rule::WrongBody]);
        assert_eq!(answered(7, Answer::Body { load: 2, stale: false }), [Rule::WrongBody]);
    }

    #[test]
    fn the_ttl_and_the_stale_window_are_upper_bounds() {
        let read = |at, stale| Story::new().read(Some(2), at, stale).broken();
        assert_eq!(read(5020, false), []);
        assert_eq!(read(5021, false), [Rule::TooOld]);
        assert_eq!(read(7020, true), []);
        assert_eq!(read(7021, true), [Rule::TooOld]);
    }

    #[test]
    fn the_purging_instance_has_no_excuse() {
        for target in [Target::Tag(3), Target::Key(7), Target::Namespace] {
            for (is_ok, stale) in [(true, false), (true, true), (false, false)] {
                let story = Story::new().purge(target, 100, is_ok).read(Some(1), 106, stale);
                assert_eq!(story.broken(), [Rule::PurgedHere]);
            }
        }
    }

    #[test]
    fn a_purge_reaches_a_load_in_flight_but_not_a_later_one() {
        let purge = |at| Story::new().purge(Target::Tag(3), at, true).read(Some(1), 50, false);
        assert_eq!(purge(11).broken(), [Rule::PurgedHere]);
        assert_eq!(purge(9).broken(), []);
    }

    #[test]
    fn other_targets_and_purges_under_way_forbid_nothing() {
        for target in [Target::Tag(7), Target::Key(3)] {
            assert_eq!(
                Story::new().purge(target, 100, true).read(Some(1), 200, false).broken(),
                []
            );
        }
        assert_eq!(purged().read(Some(1), 104, false).broken(), []);
    }

    #[test]
    fn redis_has_nothing_that_an_acknowledged_purge_names() {
        assert_eq!(purged().read(WITNESS, 106, false).broken(), [Rule::PurgedInRedis]);
    }

    #[test]
    fn a_queued_purge_binds_redis_once_a_later_one_is_acknowledged() {
        let queued =
            || Story::new().purge(Target::Tag(3), 100, false).purge(Target::Tag(9), 300, true);
        assert_eq!(queued().read(WITNESS, 304, false).broken(), []);
        assert_eq!(queued().read(WITNESS, 306, false).broken(), [Rule::PurgedInRedis]);
    }

    #[test]
    fn an_instance_that_has_stored_since_a_purge_has_heard_it() {
        let stored = |at, seen_on| {
            let body = Answer::Body { load: 2, stale: false };
            purged().load(2, 0, 8, at).answer(seen_on, 8, at + 11, body)
        };
        assert_eq!(stored(110, Some(2)).read(Some(0), 123, true).broken(), [Rule::PurgedAndHeard]);
        assert_eq!(stored(110, Some(2)).read(Some(0), 121, false).broken(), []);
        assert_eq!(stored(110, Some(0)).read(Some(0), 123, false).broken(), []);
        assert_eq!(stored(50, Some(2)).read(Some(0), 123, false).broken(), []);
    }

    #[test]
    fn an_instance_that_is_cut_off_follows_within_the_memory_ttl_or_marks_its_answer() {
        assert_eq!(purged().read(Some(0), 1105, false).broken(), []);
        assert_eq!(purged().read(Some(0), 1106, false).broken(), [Rule::PurgedLongAgo]);
        assert_eq!(purged().read(Some(0), 1106, true).broken(), []);
    }

    #[test]
    fn a_failover_excuses_only_its_own_window() {
        let failover = |from, read_at| {
            let mut story = purged().read(WITNESS, read_at, false);
            story.0.postpone(ms(from), ms(500));
            story.broken()
        };
        assert_eq!(failover(90, 499), []);
        assert_eq!(failover(90, 501), [Rule::PurgedInRedis]);
        assert_eq!(failover(110, 499), [Rule::PurgedInRedis]);
    }
}
