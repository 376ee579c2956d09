//! The questions that a member answers. They and their answers are MessagePack with named fields, so
//! releases can differ in those. A member does not answer a question that it cannot read.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{inspect, overview};
use crate::instance::Parts;
use crate::remote::{Letter, Position};
use crate::telemetry::Subject;

#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    /// With the epoch and the number of the bus counter.
    Member(Option<(u64, u64)>),
    Inspect(Subject),
    Top,
    Uncached,
    /// Asks for these settings to be followed.
    Switch(Vec<(Option<String>, u64)>),
}

pub(super) fn encode(content: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(content).expect("questions and answers are plain data")
}

pub(super) async fn answer(parts: &Arc<Parts>, question: &[u8]) -> Option<Vec<u8>> {
    Some(match rmp_serde::from_slice(question).ok()? {
        Question::Member(counter) => {
            let counter = counter.map(|(epoch, number)| Position { epoch, number });
            encode(&overview::member_info(parts, counter))
        }
        Question::Inspect(subject) => encode(&Box::pin(inspect(parts, subject)).await),
        Question::Top => encode(&overview::top(parts)),
        Question::Uncached => encode(&overview::uncached(parts)),
        Question::Switch(settings) => {
            parts.config.telemetry.layers.follow_switches(&settings.into_iter().collect());
            encode(&())
        }
    })
}

/// Answers one question at a time, so that no number of them takes much from the requests.
pub(crate) async fn answer_continually(parts: &Arc<Parts>) {
    loop {
        let Letter { from, number, content, .. } = parts.link.mailbox().next_question().await;
        if let Some(content) = answer(parts, &content).await
            && let Some(session) = parts.link.session()
            && let Ok(control) = session.control()
        {
            let letter = Letter { is_answer: true, from: parts.link.id(), number, content };
            let _ = control.post(from, &letter).await;
        }
    }
}
