//! What each waiter on one load costs, beside tasks that wait with no cache.

use std::time::Duration;

use futures_util::future::join_all;
use levee_tests::site::Rig;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::isolated;
use crate::report::{Times, row, timed};
use crate::setup::defaults;

const RUNS: usize = 7;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Waiter {
    Request,
    /// A request in a process whose heap has already held this many.
    RequestAfter(usize),
    /// A task on a bare oneshot, which holds this many bytes.
    Floor(usize),
}

/// For each waiter.
#[derive(Serialize, Deserialize)]
struct Cost {
    time: Duration,
    bytes: u64,
    page_faults: f64,
}

pub async fn run() {
    if isolated::is_child() {
        return isolated::serve(cost).await;
    }
    let bytes = compare("request that waits on one load", "about the same", Waiter::Request).await;
    compare("such request after an earlier 10,000", "", Waiter::RequestAfter(10_000)).await;
    let own = compare("task on a bare oneshot", "", Waiter::Floor(0)).await;
    let padded = Waiter::Floor(bytes.saturating_sub(own) as usize);
    compare("such task that holds as much memory as a request", "", padded).await;
}

/// Returns the resident bytes per waiter. The sizes take turns, and each run has a new process: on
/// a used heap only the larger would pay for fresh pages.
async fn compare(what: &str, target: &str, waiter: Waiter) -> u64 {
    let mut runs: [Vec<Cost>; 2] = Default::default();
    for _ in 0..RUNS {
        for (runs, count) in runs.iter_mut().zip([10_000, 100_000]) {
            runs.push(isolated::run("waiters", (waiter, count)).await);
        }
    }
    let times = runs.each_ref().map(|runs| Times::of(runs.iter().map(|cost| cost.time)));
    let [[small, large], [least_small, least_large]] =
        [50, 0].map(|percent| times.each_ref().map(|times| times.percentile(percent)));
    let growth = large.div_duration_f64(small);
    row(
        format!("Time per {what}, at 10,000 and at 100,000"),
        target,
        format!(
            "medians {small:.2?} and {large:.2?}: {growth:.2}x; \
             at best {least_small:.2?} and {least_large:.2?}"
        ),
    );
    let [small, large] = runs.each_ref().map(|runs| &runs[0]);
    row(
        "The same: resident bytes, and page faults",
        "",
        format!(
            "{} and {}; {:.2} and {:.2}",
            small.bytes, large.bytes, small.page_faults, large.page_faults
        ),
    );
    large.bytes
}

async fn cost((waiter, count): (Waiter, u32)) -> Cost {
    let rig = Rig::start().await;
    let site = rig.site_from(defaults(&rig)).await;
    let herd = async |uri, count| {
        let (load, calls) = (rig.origin.hold_all(), rig.origin.calls());
        let herd = site.herd(uri, count).await;
        load.release();
        assert_eq!((herd.versions().await, rig.origin.calls()), (vec![1], calls + 1));
    };
    if let Waiter::RequestAfter(earlier) = waiter {
        herd("/earlier", earlier).await;
    }
    let (resident, page_faults) = (isolated::peak_resident(), isolated::page_faults());
    let (took, ()) = timed(async {
        match waiter {
            Waiter::Floor(bytes) => floor(count as usize, bytes).await,
            Waiter::Request | Waiter::RequestAfter(_) => herd("/item", count as usize).await,
        }
    })
    .await;
    Cost {
        time: took / count,
        bytes: (isolated::peak_resident() - resident) / u64::from(count),
        page_faults: (isolated::page_faults() - page_faults) as f64 / f64::from(count),
    }
}

/// Starts the tasks, wakes them once all have begun, and joins them, as a herd does.
async fn floor(count: usize, bytes: usize) {
    let (unstarted, mut started) = mpsc::channel::<()>(1);
    let start = |unstarted| {
        let ((sender, receiver), held) = (oneshot::channel(), vec![1_u8; bytes]);
        let task = tokio::spawn(async move {
            drop(unstarted);
            receiver.await.expect("a wake-up");
            drop(std::hint::black_box(held));
        });
        (sender, task)
    };
    let (senders, tasks): (Vec<_>, Vec<_>) =
        std::iter::repeat_n(unstarted, count).map(start).unzip();
    started.recv().await;
    senders.into_iter().for_each(|sender| _ = sender.send(()));
    assert!(join_all(tasks).await.iter().all(Result::is_ok));
}
