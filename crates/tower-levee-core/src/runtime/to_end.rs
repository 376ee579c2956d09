//! Work that goes on when its caller stops waiting.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tracing::{Instrument, Span};

use super::tasks::Tasks;

/// Runs in its caller's task. If that drops it half way, it moves to a task of its own.
pub(crate) struct ToEnd<F: Future + Send + 'static> {
    work: Option<Pin<Box<F>>>,
    tasks: Tasks,
    /// How long it may go on without a caller.
    limit: Duration,
    span: Span,
}

impl<F: Future + Send + 'static> ToEnd<F> {
    pub fn new(work: F, tasks: Tasks, limit: Duration) -> Self {
        Self { work: Some(Box::pin(work)), tasks, limit, span: Span::current() }
    }
}

impl<F: Future + Send + 'static> Future for ToEnd<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // Taken out, so that work which ends or panics is not polled again.
        let mut work = self.work.take().expect("polled after completion");
        let poll = work.as_mut().poll(cx);
        self.work = poll.is_pending().then_some(work);
        poll
    }
}

impl<F: Future + Send + 'static> Drop for ToEnd<F> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            let limit = self.limit;
            let task = async move { drop(tokio::time::timeout(limit, work).await) };
            self.tasks.spawn(task.instrument(self.span.clone()));
        }
    }
}
