//! Captures what one test logs.

use std::io;
use std::sync::{Arc, LazyLock, Mutex};

use tokio::runtime::{Handle, RuntimeFlavor};
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Level};

use crate::lock;

/// While a single subscriber exists, `tracing` lets the first thread to reach an event decide for
/// all threads whether it is enabled. A second one makes it ask each time.
static BYSTANDER: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));

/// The `tracing` events of this thread, at every level, until it is dropped.
///
/// Each event is a line with its level, spans, target, message and fields.
///
/// ```
/// let logs = levee_testkit::Logs::capture();
/// tracing::warn!(attempt = 2, "no answer");
/// assert_eq!(logs.count("no answer attempt=2"), 1);
/// ```
#[derive(Debug)]
pub struct Logs {
    buffer: Buffer,
    _guard: DefaultGuard,
}

impl Logs {
    /// Starts capturing. Panics on a multi-threaded runtime, whose tasks would go unheard.
    pub fn capture() -> Self {
        let flavor = Handle::try_current().map(|runtime| runtime.runtime_flavor());
        assert!(
            !matches!(flavor, Ok(RuntimeFlavor::MultiThread)),
            "logs are captured per thread: use a plain #[tokio::test]"
        );
        LazyLock::force(&BYSTANDER);
        let buffer = Buffer::default();
        let writer = buffer.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(Level::TRACE)
            .with_ansi(false)
            .without_time()
            .with_writer(move || writer.clone())
            .finish();
        Self { buffer, _guard: tracing::subscriber::set_default(subscriber) }
    }

    /// Everything logged so far.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&lock(&self.buffer.0)).into_owned()
    }

    /// How many lines contain `needle`.
    pub fn count(&self, needle: &str) -> usize {
        let text = self.text();
        text.lines().filter(|line| line.contains(needle)).count()
    }
}

#[derive(Clone, Debug, Default)]
struct Buffer(Arc<Mutex<Vec<u8>>>);

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
