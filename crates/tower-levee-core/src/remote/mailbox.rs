//! Where the letters for this instance wait: operators' questions, and the answers to its own.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::message::Letter;

/// Letters past these bounds are dropped, and their questions are asked again.
const MOST_QUESTIONS: usize = 8;
const MOST_ANSWERS: usize = 1024;

pub(crate) struct Mailbox {
    questions: Sender<Letter>,
    unread: tokio::sync::Mutex<Receiver<Letter>>,
    /// By the number of the question.
    askers: Mutex<BTreeMap<u64, Sender<Letter>>>,
}

impl Mailbox {
    pub fn new() -> Self {
        let (questions, unread) = channel(MOST_QUESTIONS);
        Self { questions, unread: unread.into(), askers: Mutex::default() }
    }

    pub fn deliver(&self, letter: Letter) {
        if !letter.is_answer {
            let _ = self.questions.try_send(letter);
        } else if let Some(asker) = self.askers.lock().get(&letter.number) {
            let _ = asker.try_send(letter);
        }
    }

    pub async fn next_question(&self) -> Letter {
        self.unread.lock().await.recv().await.expect("the mailbox holds a sender")
    }

    /// Gets the answers to the question with this number.
    pub fn expect_answers(&self, number: u64) -> Receiver<Letter> {
        let (asker, answers) = channel(MOST_ANSWERS);
        let mut askers = self.askers.lock();
        askers.retain(|_, asker| !asker.is_closed());
        askers.insert(number, asker);
        answers
    }
}
