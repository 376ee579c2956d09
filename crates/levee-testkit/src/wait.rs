//! Waits that fail a test instead of hanging it.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long any wait lasts before it panics. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Awaits `future`, and panics with `what` if that takes longer than [`PATIENCE`].
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future)
        .await
        .unwrap_or_else(|_| panic!("gave up after {PATIENCE:?} waiting until {what}"))
}

/// Polls `condition` until it holds, and panics with `what` after [`PATIENCE`].
///
/// ```
/// # #[tokio::main] async fn main() {
/// let task = tokio::spawn(async {});
/// levee_testkit::eventually("the task ends", async || task.is_finished()).await;
/// # }
/// ```
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    within(what, async {
        while !condition().await {
            sleep(POLL_INTERVAL).await;
        }
    })
    .await;
}

/// Polls `probe` until it finds something.
///
/// Unlike with an async closure, the compiler can prove that this future is `Send`.
pub(crate) async fn poll_for<T, F>(what: &str, mut probe: impl FnMut() -> F) -> T
where
    F: Future<Output = Option<T>>,
{
    within(what, async {
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            sleep(POLL_INTERVAL).await;
        }
    })
    .await
}
