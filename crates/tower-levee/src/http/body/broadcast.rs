//! One body for many readers. A chunk is kept until every reader has had it.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;

/// The origin's own error, if the reader is the one that gets it.
pub(super) type Cause = Option<Box<dyn Any + Send>>;

/// Dropping it before the end breaks the body off.
pub(super) struct Writer(Arc<Mutex<State>>);

/// A clone starts where its original is.
pub(crate) struct Reader {
    shared: Arc<Mutex<State>>,
    /// The number of the chunk that it gets next.
    next: usize,
    /// The load was made for its request.
    is_leader: bool,
    is_done: bool,
    /// The round in which it last waited, and its place among that round's wakers.
    waited: Option<(u64, usize)>,
}

pub(super) enum End {
    /// With these trailers for the leader, and these for the others.
    Whole(Option<[HeaderMap; 2]>),
    Broken(Cause),
}

#[derive(Default)]
struct State {
    chunks: VecDeque<Bytes>,
    /// The number of the first of them.
    first: usize,
    bytes: usize,
    /// How many readers get each chunk next, and last how many have had them all.
    readers: VecDeque<usize>,
    end: Option<End>,
    /// The readers that wait. Waking them ends a round.
    wakers: Vec<Waker>,
    round: u64,
    writer: Option<Waker>,
}

/// What the writer must know of its readers.
#[derive(Clone, Copy)]
pub(super) struct Backlog {
    /// What the slowest has yet to read.
    pub bytes: usize,
    /// Grows whenever the slowest moves on.
    pub progress: usize,
}

/// A writer, and the leader's reader.
pub(super) fn channel() -> (Writer, Reader) {
    let shared = Arc::new(Mutex::new(State { readers: [1].into(), ..State::default() }));
    (
        Writer(shared.clone()),
        Reader { shared, next: 0, is_leader: true, is_done: false, waited: None },
    )
}

impl Writer {
    pub fn push(&self, chunk: Bytes) {
        self.change(|state| {
            state.bytes += chunk.len();
            state.chunks.push_back(chunk);
            state.readers.push_back(0);
        });
    }

    /// Only the first end counts.
    pub fn end(&self, end: End) {
        self.change(|state| _ = state.end.get_or_insert(end));
    }

    /// `None` if no reader is left. The task is woken when this changes.
    pub fn watch_backlog(&self, cx: &Context<'_>) -> Option<Backlog> {
        let mut state = lock(&self.0);
        state.writer = Some(cx.waker().clone());
        (state.readers[0] > 0).then_some(Backlog { bytes: state.bytes, progress: state.first })
    }

    /// Breaks the body off for the slowest readers, if another is waiting because of them.
    pub fn cut_off_slowest(&self) {
        let mut state = lock(&self.0);
        if !state.chunks.is_empty() && state.readers.back() > Some(&0) {
            state.readers[0] = 0;
            state.trim();
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.0);
        change(&mut state);
        state.round += 1;
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.end(End::Broken(None));
    }
}

impl Reader {
    pub(super) fn poll_frame(
        &mut self,
        cx: &Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Cause>>> {
        let state = &mut *lock(&self.shared);
        let Some(index) = self.next.checked_sub(state.first) else {
            return Poll::Ready(Some(Err(None)));
        };
        if let Some(chunk) = state.chunks.get(index).cloned() {
            self.next += 1;
            state.readers[index] -= 1;
            state.readers[index + 1] += 1;
            state.trim();
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        match (&mut state.end, self.waited) {
            (Some(End::Whole(trailers)), _) => {
                let trailers =
                    trailers.as_ref().filter(|_| !std::mem::replace(&mut self.is_done, true));
                let ours = trailers.map(|both| both[usize::from(!self.is_leader)].clone());
                return Poll::Ready(ours.map(|trailers| Ok(Frame::trailers(trailers))));
            }
            (Some(End::Broken(cause)), _) => {
                return Poll::Ready(Some(Err(cause.take_if(|_| self.is_leader))));
            }
            (None, Some((round, place))) if round == state.round => {
                state.wakers[place].clone_from(cx.waker());
            }
            (None, _) => {
                self.waited = Some((state.round, state.wakers.len()));
                state.wakers.push(cx.waker().clone());
            }
        }
        Poll::Pending
    }
}

impl Clone for Reader {
    fn clone(&self) -> Self {
        if let Some(readers) = lock(&self.shared).readers_at(self.next) {
            *readers += 1;
        }
        Self { shared: self.shared.clone(), is_leader: false, waited: None, ..*self }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = lock(&self.shared);
        if let Some(readers) = state.readers_at(self.next) {
            *readers -= 1;
            state.trim();
        }
    }
}

impl State {
    /// `None` for a reader that has been cut off.
    fn readers_at(&mut self, next: usize) -> Option<&mut usize> {
        self.readers.get_mut(next.checked_sub(self.first)?)
    }

    /// Drops the chunks that every reader has had.
    fn trim(&mut self) {
        if let Some(writer) = self.writer.take_if(|_| self.readers[0] == 0) {
            writer.wake();
        }
        while self.readers[0] == 0
            && let Some(chunk) = self.chunks.pop_front()
        {
            self.readers.pop_front();
            self.first += 1;
            self.bytes -= chunk.len();
        }
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
