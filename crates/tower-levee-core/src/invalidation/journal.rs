//! The announcements that this instance has heard lately. With them it can repeat those that Redis
//! loses in a restart or a failover, and find a position of the bus in its ledger.

use std::collections::VecDeque;
use std::time::Duration;

use super::backlog::Backlog;
use crate::model::{PurgeKind, Tag};
use crate::remote::{Announcement, Position};
use crate::runtime::Time;

const MOST_ANNOUNCEMENTS: usize = 20_000;
const MOST_TAGS: usize = 100_000;

/// How far back an instance repeats its own purges, if another has vouched for the server.
const OWN_WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Journal {
    heard: VecDeque<Heard>,
    tag_count: usize,
    /// Every announcement after this position is here, in order, at the end of `heard`.
    whole_since: Option<Position>,
    /// The number of those.
    whole_len: usize,
    /// What came before them, once it has been read.
    backlog: Option<Backlog>,
}

struct Heard {
    position: Position,
    /// The ledger's position just before it.
    in_ledger: u64,
    batch: u64,
    /// Empty if it changed nothing in Redis.
    tags: Box<[Tag]>,
    /// When it was heard, if this instance sent it.
    sent_at: Option<Time>,
}

impl Journal {
    pub fn push(
        &mut self,
        position: Position,
        in_ledger: u64,
        announcement: &Announcement,
        sent_at: Option<Time>,
    ) {
        let changed_redis = announcement.kind != PurgeKind::Supersede;
        let tags: Box<[Tag]> = if changed_redis { announcement.tags[..].into() } else { [].into() };
        self.tag_count += tags.len();
        self.whole_len += 1;
        self.heard.push_back(Heard {
            position,
            in_ledger,
            batch: announcement.batch,
            tags,
            sent_at,
        });
        while (self.heard.len() > MOST_ANNOUNCEMENTS || self.tag_count > MOST_TAGS)
            && let Some(oldest) = self.heard.pop_front()
        {
            self.tag_count -= oldest.tags.len();
            if self.whole_len > self.heard.len() {
                (self.whole_since, self.whole_len) = (Some(oldest.position), self.heard.len());
                // The log reaches back no further than a full journal.
                self.backlog = Some(Backlog::empty(oldest.position));
            }
        }
    }

    /// Announcements were missed, and the next one follows `position`.
    pub fn restart_at(&mut self, position: Position) {
        (self.whole_since, self.whole_len, self.backlog) = (Some(position), 0, None);
    }

    pub fn backlog(&self) -> Option<&Backlog> {
        self.backlog.as_ref()
    }

    /// Where its backlog would end, if it has none yet.
    pub fn missing_backlog(&self) -> Option<Position> {
        self.whole_since.filter(|_| self.backlog.is_none())
    }

    /// Takes the backlog that ends at `end`, unless the journal has moved on while that was read.
    pub fn set_backlog(&mut self, end: Position, backlog: Backlog) {
        if self.missing_backlog() == Some(end) {
            self.backlog = Some(backlog);
        }
    }

    /// The batch of the announcement at `position`, if that was heard since the last restart.
    pub fn batch_at(&self, position: Position) -> Option<u64> {
        self.after(Position { number: position.number.checked_sub(1)?, ..position })?
            .next()
            .map(|heard| heard.batch)
    }

    /// The ledger's position before the announcements that followed `position`, if there were any and
    /// they reach as far as `counter`.
    pub fn in_ledger(&self, position: Position, counter: Position) -> Option<u64> {
        let is_up_to_date = self.heard.back()?.position.has_reached(counter);
        self.after(position).filter(|_| is_up_to_date)?.next().map(|heard| heard.in_ledger)
    }

    /// The tags of all that followed `position`, but for the announcements that `is_kept` accepts.
    /// `None` if the journal does not reach back that far.
    pub fn tags_after(
        &self,
        position: Position,
        is_kept: impl Fn(Position, u64) -> bool,
    ) -> Option<Vec<Tag>> {
        Some(tags_of(self.after(position)?, is_kept))
    }

    /// The tags of this instance's own purges in the minute up to `time`, with the same exception.
    pub fn own_tags(&self, time: Time, is_kept: impl Fn(Position, u64) -> bool) -> Vec<Tag> {
        let is_recent = |heard: &&Heard| heard.sent_at.is_some_and(|sent| time - sent < OWN_WINDOW);
        tags_of(self.heard.iter().filter(is_recent), is_kept)
    }

    fn after(&self, position: Position) -> Option<impl Iterator<Item = &Heard>> {
        let since = self.whole_since.filter(|&since| position.has_reached(since))?;
        let skipped = usize::try_from(position.number - since.number).ok()?;
        Some(self.heard.range(self.heard.len() - self.whole_len.checked_sub(skipped)?..))
    }
}

fn tags_of<'a>(
    heard: impl Iterator<Item = &'a Heard>,
    is_kept: impl Fn(Position, u64) -> bool,
) -> Vec<Tag> {
    let lost = heard.filter(|heard| !is_kept(heard.position, heard.batch));
    lost.flat_map(|heard| heard.tags.iter().copied()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(number: u64) -> Position {
        Position { epoch: 1, number }
    }

    fn tag(number: u64) -> Tag {
        Tag(u128::from(number).to_le_bytes())
    }

    /// Announcement `n` is of batch `n` and tag `n`, and this instance sent it `n` seconds in.
    fn journal(since: u64, until: u64) -> Journal {
        let mut journal = Journal::default();
        journal.restart_at(at(since));
        for number in since + 1..=until {
            let (kind, tags) = (PurgeKind::Remove, vec![tag(number)]);
            let purge = Announcement { batch: number, is_first: false, kind, reply_to: None, tags };
            journal.push(
                at(number),
                10 * number,
                &purge,
                Some(Time(0) + Duration::from_secs(number)),
            );
        }
        journal
    }

    #[test]
    fn it_gives_what_followed_a_position_only_if_it_has_all_of_that() {
        let journal = journal(5, 8);
        let after = |position| journal.tags_after(position, |_, batch| batch == 7);
        assert_eq!(after(at(5)), Some(vec![tag(6), tag(8)]));
        assert_eq!(after(at(8)), Some(vec![]));
        assert_eq!(
            [after(at(4)), after(at(9)), after(Position { epoch: 2, number: 6 })],
            [None, None, None]
        );
        assert_eq!(
            [5, 6, 8, 9].map(|number| journal.batch_at(at(number))),
            [None, Some(6), Some(8), None]
        );
    }

    #[test]
    fn it_finds_a_position_in_the_ledger_only_if_it_has_all_from_there_to_the_counter() {
        let mut journal = journal(5, 8);
        let found = [4, 5, 7, 9].map(|number| journal.in_ledger(at(number), at(8)));
        assert_eq!(found, [None, Some(60), Some(80), None]);
        assert_eq!([7, 9].map(|counter| journal.in_ledger(at(5), at(counter))), [Some(60), None]);
        journal.restart_at(at(6));
        assert_eq!([5, 6, 7].map(|number| journal.in_ledger(at(number), at(8))), [None; 3]);
    }

    #[test]
    fn it_is_bounded_and_knows_what_it_has_forgotten() {
        let journal = journal(0, MOST_ANNOUNCEMENTS as u64 + 10);
        assert_eq!(journal.heard.len(), MOST_ANNOUNCEMENTS);
        assert_eq!(journal.tags_after(at(9), |_, _| false), None);
        assert_eq!(journal.tags_after(at(10), |_, _| false).unwrap()[0], tag(11));
    }

    #[test]
    fn own_purges_are_repeated_for_a_minute_even_across_a_gap() {
        let mut journal = journal(0, 3);
        journal.restart_at(at(10));
        assert_eq!(
            journal.own_tags(Time(0) + Duration::from_secs(61), |_, _| false),
            [tag(2), tag(3)]
        );
    }
}
