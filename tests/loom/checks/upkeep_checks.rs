//! Of the hits that find a visit to Redis or a refresh due, one starts it.

use crate::config::Config;
use crate::model::{Entry, Trust, Upkeep};
use crate::runtime::Time;
use crate::support::{LIFE, LOADED_AT, Thread, entry, spawn};

fn claim(entry: &Entry, now: Time) -> Option<Upkeep> {
    let trust = Trust { confirmed_until: Time::NEVER, is_connected: true, has_failed: false };
    entry.claim_upkeep(now, trust, &Config::default())
}

pub fn each_upkeep_goes_to_one_hit() {
    let (entry, now) = (entry(1), LOADED_AT + LIFE);
    let hits = [(); 2].map(|()| spawn(&entry, move |entry| claim(entry, now)));

    let own = claim(&entry, now);
    let claims: Vec<_> = hits.map(Thread::join).into_iter().chain([own]).flatten().collect();
    assert!(
        matches!(claims[..], [Upkeep::Refresh, Upkeep::Visit] | [Upkeep::Visit, Upkeep::Refresh]),
        "{claims:?}"
    );
}

pub fn upkeep_that_is_given_back_goes_to_one_more_hit() {
    let (entry, now) = (entry(1), LOADED_AT + LIFE);
    let later = now + LIFE;
    assert_eq!(claim(&entry, now), Some(Upkeep::Refresh));
    assert_eq!(claim(&entry, now), Some(Upkeep::Visit));
    let hits = [(); 2].map(|()| spawn(&entry, move |entry| claim(entry, later)));

    entry.retry_later(Upkeep::Refresh, now, &Config::default());
    let racing = hits.map(Thread::join);
    let claims: Vec<_> = racing.into_iter().chain([claim(&entry, later)]).flatten().collect();
    assert_eq!(claims, [Upkeep::Refresh]);
}
