//! What the log says of the announcements from before this instance's journal begins.
//!
//! A new instance finds Redis full of entries that were stored before it listened. With these
//! announcements the bus can vouch for those too.

use foldhash::HashMap;

use crate::model::Tag;
use crate::remote::{Fault, Position, Session};

/// The log has room for fewer announcements than this.
const MOST_ANNOUNCEMENTS: u64 = 20_000;

pub(super) struct Backlog {
    /// It has every announcement after `since`, up to `until`.
    since: Position,
    until: Position,
    /// By the fingerprint of a tag, the number of the last announcement that named it.
    last_named: HashMap<u64, u64>,
}

impl Backlog {
    pub fn empty(until: Position) -> Self {
        Self { since: until, until, last_named: HashMap::default() }
    }

    /// As much as the log has without a hole, up to `end`.
    pub async fn read(session: &Session, end: Position) -> Result<Self, Fault> {
        let number = end.number.saturating_sub(MOST_ANNOUNCEMENTS);
        let mut backlog = Self::empty(Position { number, ..end });
        while backlog.until != end {
            let mut page = session.log_after(backlog.until).await?;
            page.retain(|&(position, _)| end.has_reached(position));
            if page.is_empty() {
                return Ok(Self::empty(end));
            }
            page.iter().for_each(|(position, purge)| backlog.add(*position, &purge.tags));
        }
        Ok(backlog)
    }

    fn add(&mut self, position: Position, tags: &[Tag]) {
        if !position.follows(self.until) {
            self.since = Position { number: position.number - 1, ..position };
        }
        self.until = position;
        self.last_named.extend(tags.iter().map(|tag| (tag.fingerprint(), position.number)));
    }

    /// Its end, if it covers `position` and has named none of `tags` after that.
    pub fn spares_until(&self, tags: &[Tag], position: Position) -> Option<Position> {
        let is_covered = position.has_reached(self.since) && self.until.has_reached(position);
        let is_named = |tag: &Tag| self.last_named.get(&tag.fingerprint()) > Some(&position.number);
        (is_covered && !tags.iter().any(is_named)).then_some(self.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(number: u64) -> Position {
        Position { epoch: 1, number }
    }

    #[test]
    fn it_spares_only_what_follows_its_last_hole_and_the_last_purge_of_each_tag() {
        let ([a, b], mut backlog) = (["a", "b"].map(Tag::named), Backlog::empty(at(0)));
        for (number, tags) in [(1, &[][..]), (3, &[a]), (4, &[a]), (5, &[])] {
            backlog.add(at(number), tags);
        }
        let spared = |tags: &[Tag]| {
            Vec::from_iter((0..8).filter(|&it| backlog.spares_until(tags, at(it)) == Some(at(5))))
        };
        assert_eq!((spared(&[b]), spared(&[b, a])), (vec![2, 3, 4, 5], vec![4, 5]));
        assert_eq!(backlog.spares_until(&[b], Position { epoch: 2, number: 4 }), None);
    }
}
