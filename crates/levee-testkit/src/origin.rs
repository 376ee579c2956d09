//! A scripted stand-in for whatever is behind the cache.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::hold::{Checkpoint, Hold};
use crate::within;

/// How a call to an [`Origin`] ends, after any hold and delay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// With the value.
    #[default]
    Answer,
    /// With an [`OriginError`].
    Fail,
    /// With a panic.
    Panic,
    /// Never.
    Hang,
}

/// The result of a call in [`Mode::Fail`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OriginError;

impl fmt::Display for OriginError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the origin failed")
    }
}

impl std::error::Error for OriginError {}

/// Counts calls, and answers them as the test directs. Clones share everything.
///
/// A call reads the value, mode and delay when it starts. One that is held across a write
/// therefore returns the old value, as a slow query would.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let origin = levee_testkit::Origin::new();
/// let hold = origin.hold_next(1);
/// let slow = tokio::spawn(origin.call());
/// hold.reached().await;
///
/// origin.bump();
/// assert_eq!(origin.call().await, Ok(2));
/// hold.release();
/// assert_eq!(slow.await.unwrap(), Ok(1));
/// assert_eq!((origin.calls(), origin.peak()), (2, 2));
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Origin<T = u64> {
    script: watch::Sender<Script<T>>,
    counts: watch::Sender<Counts>,
    checkpoint: Arc<Checkpoint<usize>>,
}

#[derive(Clone, Debug)]
struct Script<T> {
    value: T,
    mode: Mode,
    delay: Duration,
}

#[derive(Debug, Default)]
struct Counts {
    calls: usize,
    running: usize,
    peak: usize,
}

impl Origin {
    /// An origin whose value is a version number, starting at 1.
    pub fn new() -> Self {
        Self::with_value(1)
    }

    /// Moves to the next version, and returns it.
    pub fn bump(&self) -> u64 {
        let mut version = 0;
        self.script.send_modify(|script| {
            script.value += 1;
            version = script.value;
        });
        version
    }
}

impl Default for Origin {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Clone> Origin<T> {
    /// An origin that answers with `value`.
    pub fn with_value(value: T) -> Self {
        let script = Script { value, mode: Mode::Answer, delay: Duration::ZERO };
        Self {
            script: watch::Sender::new(script),
            counts: watch::Sender::default(),
            checkpoint: Arc::default(),
        }
    }

    /// One call, which starts when it is first polled. The future does not borrow the origin.
    pub fn call(&self) -> impl Future<Output = Result<T, OriginError>> + use<T> {
        let origin = self.clone();
        async move {
            let script = origin.script.borrow().clone();
            let call = Running::start(&origin.counts);
            origin.checkpoint.pass(&call.number).await;
            if !script.delay.is_zero() {
                tokio::time::sleep(script.delay).await;
            }
            match script.mode {
                Mode::Answer => Ok(script.value),
                Mode::Fail => Err(OriginError),
                Mode::Panic => panic!("the origin was told to panic"),
                Mode::Hang => std::future::pending().await,
            }
        }
    }

    /// The value that a call starting now would read.
    pub fn value(&self) -> T {
        self.script.borrow().value.clone()
    }

    /// Sets the value for calls that start from now on.
    pub fn set_value(&self, value: T) {
        self.script.send_modify(|script| script.value = value);
    }

    /// Sets how calls that start from now on end.
    pub fn set_mode(&self, mode: Mode) {
        self.script.send_modify(|script| script.mode = mode);
    }

    /// Sets how long calls that start from now on take, on tokio's clock.
    pub fn set_delay(&self, delay: Duration) {
        self.script.send_modify(|script| script.delay = delay);
    }

    /// Holds the next `count` calls that no earlier hold takes. Calls are numbered from 1.
    pub fn hold_next(&self, count: usize) -> Hold<usize> {
        self.checkpoint.hold(count, |_| true)
    }

    /// Holds every call from now on.
    pub fn hold_all(&self) -> Hold<usize> {
        self.hold_next(usize::MAX)
    }

    /// Holds the call with this number.
    pub fn hold_call(&self, number: usize) -> Hold<usize> {
        self.checkpoint.hold(1, move |call| *call == number)
    }

    /// How many calls have started.
    pub fn calls(&self) -> usize {
        self.counts.borrow().calls
    }

    /// How many calls have started and not yet returned, panicked or been dropped.
    pub fn running(&self) -> usize {
        self.counts.borrow().running
    }

    /// The most calls that ever ran at once.
    pub fn peak(&self) -> usize {
        self.counts.borrow().peak
    }

    /// Waits until `count` calls have started in all.
    pub async fn entered(&self, count: usize) {
        let what = format!("the origin has had {count} calls");
        self.until(&what, |counts| counts.calls >= count).await;
    }

    /// Waits until no call is running.
    pub async fn idle(&self) {
        self.until("the origin is idle", |counts| counts.running == 0).await;
    }

    async fn until(&self, what: &str, condition: impl FnMut(&Counts) -> bool) {
        let _ = within(what, self.counts.subscribe().wait_for(condition)).await;
    }
}

/// Counts one call as running for as long as it lives.
struct Running<'a> {
    counts: &'a watch::Sender<Counts>,
    number: usize,
}

impl<'a> Running<'a> {
    fn start(counts: &'a watch::Sender<Counts>) -> Self {
        let mut number = 0;
        counts.send_modify(|counts| {
            counts.calls += 1;
            counts.running += 1;
            counts.peak = counts.peak.max(counts.running);
            number = counts.calls;
        });
        Self { counts, number }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.counts.send_modify(|counts| counts.running -= 1);
    }
}
