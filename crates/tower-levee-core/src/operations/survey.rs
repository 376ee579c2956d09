//! Asking every member one question, and collecting the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::error::FleetError;
use super::questions::{Question, answer, encode};
use super::reports::Survey;
use crate::instance::{self, Parts};
use crate::remote::{Fault, Letter, MemberId, Session, UNKNOWN_MEMBERS};

/// How long members have to answer. A frozen one's membership ends sooner, under the default settings.
const PATIENCE: Duration = Duration::from_secs(5);

/// How often the register is read while answers are missing.
const ROLL_CALL_INTERVAL: Duration = Duration::from_millis(100);

/// A letter can be lost without notice, so a member that is silent for this long is asked again.
const REMINDER: Duration = Duration::from_secs(2);

/// The answers so far, each with the time that it took.
struct Answers<T> {
    given: BTreeMap<MemberId, (T, Duration)>,
    /// Who has yet to answer, and when they were last asked.
    awaited: BTreeMap<MemberId, Instant>,
    /// Every member has answered, or is one no more.
    is_complete: bool,
}

/// The session, once the first attempt to connect has ended. `None` without Redis.
pub(crate) async fn connected(parts: &Parts) -> Result<Option<Arc<Session>>, FleetError> {
    parts.link.end_of_attempt().await;
    match parts.link.session() {
        None if parts.link.is_configured() => {
            let health = instance::health(parts);
            let cause = health.cause.as_deref().unwrap_or("the cache has been shut down");
            Err(FleetError::redis(cause, health.remedy))
        }
        session => Ok(session),
    }
}

impl From<Fault> for FleetError {
    fn from(fault: Fault) -> Self {
        Self::redis(&fault, fault.remedy().map(str::to_owned))
    }
}

/// Gives each answer with the time that it took. Without Redis, this instance is the whole fleet.
pub(crate) async fn survey<T: DeserializeOwned>(
    parts: &Arc<Parts>,
    question: &Question,
) -> Result<Survey<Vec<(T, Duration)>>, FleetError> {
    let Some(session) = connected(parts).await? else {
        let own = answer(parts, &encode(question)).await;
        let own = own.and_then(|own| rmp_serde::from_slice(&own).ok());
        let found = Vec::from_iter(own.map(|own| (own, Duration::ZERO)));
        return Ok(Survey { answered: found.len(), found, silent: Vec::new() });
    };
    let Answers { given, awaited, .. } = collect(parts, &session, question).await?;
    let silent = awaited.keys().map(|id| format!("{id:016x}")).collect();
    Ok(Survey { answered: given.len(), found: given.into_values().collect(), silent })
}

/// Sets a switch here, then in Redis, and then waits until each member has it.
pub(crate) async fn switch(
    parts: &Parts,
    layer: Option<&str>,
    is_off: bool,
) -> Result<(), FleetError> {
    let layers = &parts.config.telemetry.layers;
    let set_here = |micros| {
        let change = layers.switches().change(layer, is_off, micros);
        layers.follow_switches(&change);
        change
    };
    // Until Redis has told the time, a change can only outrank those that are known here.
    set_here(0);
    let Some(session) = connected(parts).await? else { return Ok(()) };
    // Layers may have been turned off since the last heartbeat, which turning all on must cover.
    let roster = session.heartbeat(0, None).await?;
    layers.follow_switches(&roster.switches);
    set_here((roster.time.0 / 1000).unsigned_abs());
    let switches = layers.switches();
    session.control()?.merge_switches(&switches).await?;

    let settings = switches.settings().map(|(name, setting)| (name.map(str::to_owned), setting));
    let answers = collect::<()>(parts, &session, &Question::Switch(settings.collect())).await?;
    // An instance whose membership has ended reads the switches before it trusts its memory again.
    answers.is_complete.then_some(()).ok_or(FleetError::UNCONFIRMED)
}

async fn collect<T: DeserializeOwned>(
    parts: &Parts,
    session: &Session,
    question: &Question,
) -> Result<Answers<T>, Fault> {
    let (control, number) = (session.control()?, parts.config.random.draw());
    let letter =
        Letter { is_answer: false, from: parts.link.id(), number, content: encode(question) };
    let mut inbox = parts.link.mailbox().expect_answers(number);
    let (mut given, mut awaited) = (BTreeMap::new(), BTreeMap::<_, Instant>::new());
    let deadline = Instant::now() + PATIENCE;
    loop {
        // A roll call cuts short the membership of the dead, and rebuilds a register that was evicted.
        let roster = session.roll_call(&Vec::from_iter(awaited.keys().copied())).await?;
        let mut missing: BTreeSet<_> =
            roster.members.into_keys().filter(|id| !given.contains_key(id)).collect();
        let now = Instant::now();
        if missing.is_empty() || now >= deadline {
            return Ok(Answers { given, awaited, is_complete: missing.is_empty() });
        }
        let is_due = |id: &MemberId| awaited.get(id).is_none_or(|&asked| now - asked >= REMINDER);
        let due = missing.iter().copied().filter(|id| *id != UNKNOWN_MEMBERS && is_due(id));
        let due = Vec::from_iter(due);
        awaited.extend(due.iter().map(|&id| (id, now)));
        try_join_all(due.iter().map(|&id| control.post(id, &letter))).await?;

        while let Ok(Some(answer)) = timeout_at(now + ROLL_CALL_INTERVAL, inbox.recv()).await {
            if let Ok(content) = rmp_serde::from_slice(&answer.content)
                && let Some(asked) = awaited.remove(&answer.from)
            {
                given.insert(answer.from, (content, asked.elapsed()));
                missing.remove(&answer.from);
            }
            if missing.is_empty() {
                return Ok(Answers { given, awaited, is_complete: true });
            }
        }
    }
}
