//! A batch's way. Its keys are read together, and each one that misses then goes the way of a single
//! request, with a seat that joins their loads.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{Pipeline, Tiers, run_in_place};
use crate::load::{Answer, BatchCall, FetchMode, Found, Load, Missed, Seat};
use crate::memory::RefreshClaim;

/// Answers each key, in their order. `load` gives the load of the key at an index.
pub(crate) async fn fetch_many<L: Load>(
    tiers: Tiers,
    keys: Vec<Missed>,
    load: impl Fn(usize) -> L,
) -> Vec<Answer<L>> {
    // The load around the batch may stop waiting before Redis has answered.
    keys.iter().for_each(|key| tiers.scope().note_tags(tiers.parts(), &key.likely_tags));
    let (mut answers, mut missed, mut own_keys) =
        (Vec::with_capacity(keys.len()), Vec::new(), Vec::new());
    let sort = |tiers: &Tiers, found: Found| {
        let (index, mut hit) = (answers.len(), tiers.hit(found.entry.as_ref(), found.source));
        if tiers.is_being_loaded_around() {
            own_keys.push((index, (tiers.clone(), load(index))));
            hit = None;
        } else if hit.is_none() {
            missed.push((index, tiers.clone(), found));
        }
        answers.push(hit.inspect(|hit| tiers.report(hit)).map(Answer::Hit));
    };
    tiers.read_many(keys, sort).await;

    let seats = Seat::all(missed.iter().map(|&(index, ..)| index).collect());
    let fetches = missed.into_iter().zip(seats).map(|((index, tiers, found), seat)| {
        let (mut pipeline, load) = (Pipeline { tiers, seat: Some(seat) }, load(index));
        async move { (index, pipeline.fetch(load, FetchMode::Shared, Some(found)).await) }
    });
    for (index, answer) in join_all(fetches.collect::<Vec<_>>()).await {
        answers[index] = Some(answer);
    }

    // A loader has asked for keys of its own batch, and would wait for itself.
    let (own_keys, own_loads): (Vec<_>, _) = own_keys.into_iter().unzip();
    let call = Arc::new(BatchCall::new(own_keys.clone()));
    for (index, answer) in own_keys.into_iter().zip(run_in_place(own_loads, Some(call)).await) {
        answers[index] = Some(answer);
    }
    answers.into_iter().flatten().collect()
}

/// Starts the background work of several keys, which then share one call of the origin.
pub(crate) fn refresh_many<L: Load>(keys: Vec<(Tiers, RefreshClaim)>, load: impl Fn(usize) -> L) {
    let seats = Seat::all(Vec::from_iter(0..keys.len()));
    for (index, ((tiers, claim), seat)) in keys.into_iter().zip(seats).enumerate() {
        Pipeline { tiers, seat: Some(seat) }.refresh(claim, load(index));
    }
}
