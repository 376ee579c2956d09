//! Checks remember how far they got in `Entry::checked`. That must never hide a purge.
//!
//! A purge runs on the main thread, which loom runs first. `record` loads the position before it
//! stores it, and loom does not try moving such a store ahead of a load that ran before both.

use std::sync::Arc;

use crate::ledger::Ledger;
use crate::model::PurgeKind::{Expire, Remove};
use crate::model::Tag;
use crate::support::{LIFE, LOADED_AT, TAG, Thread, entry_since, entry_with_window, spawn};

/// No entry has this tag.
const UNRELATED: Tag = Tag([2; 16]);

pub fn a_check_after_a_purge_sees_it_whatever_other_checks_did() {
    let (ledger, entry) = (Arc::new(Ledger::new()), entry_since(0));
    let hits = [entry.clone(), entry.clone()]
        .map(|entry| spawn(&ledger, move |ledger| ledger.has_purged(&entry)));

    ledger.record(&[UNRELATED, TAG], Remove);
    assert!(ledger.has_purged(&entry), "the purge is missed while other checks run");
    let _ = hits.map(Thread::join);
    assert!(ledger.has_purged(&entry), "another check has hidden the purge");
}

pub fn passing_an_unrelated_purge_does_not_skip_the_next_one() {
    let (ledger, entry) = (Arc::new(Ledger::new()), entry_since(0));
    ledger.record(&[UNRELATED], Remove);
    let held = entry.clone();
    let hit = spawn(&ledger, move |ledger| ledger.has_purged(&held));

    ledger.record(&[TAG], Remove);
    hit.join();
    assert!(ledger.has_purged(&entry), "the earlier check has hidden the purge");
}

pub fn a_purge_ends_exactly_the_loads_that_began_before_it() {
    let ledger = Arc::new(Ledger::new());
    let before = ledger.position();
    let load = spawn(&ledger, Ledger::position);

    ledger.record(&[TAG], Remove);
    let began = load.join();
    let entry = entry_since(began);
    // One more purge makes the check look at the tags, however late the load began.
    ledger.record(&[UNRELATED], Remove);
    assert_eq!(ledger.has_purged(&entry), began == before);
}

pub fn purges_at_the_same_time_take_a_position_each() {
    let ledger = Arc::new(Ledger::new());
    let other = spawn(&ledger, |ledger| {
        let entry = entry_since(ledger.position());
        ledger.record(&[TAG], Remove);
        ledger.has_purged(&entry)
    });

    ledger.record(&[UNRELATED], Remove);
    assert!(other.join(), "one purge has hidden the other");
    assert_eq!(ledger.position(), 2);
}

pub fn a_check_after_a_soft_purge_finds_the_entry_expired_whatever_other_checks_did() {
    let (ledger, entry) = (Arc::new(Ledger::new()), entry_with_window());
    let held = entry.clone();
    let hit = spawn(&ledger, move |ledger| ledger.has_purged(&held));

    let time = LOADED_AT + LIFE / 2;
    ledger.record(&[TAG], Expire(time));
    assert!(!ledger.has_purged(&entry), "an entry with a stale window is lost");
    assert_eq!(entry.fresh_until(), time, "another check has hidden the soft purge");
    assert!(!hit.join());
}
