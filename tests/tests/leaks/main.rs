//! The only test in its process, because it measures the whole heap.

use std::alloc::System;

use cap::Cap;
use futures_util::future::join_all;
use levee_testkit::{Origin, Redis, eventually};
use levee_tests::fleet::{MINUTE, connected, patient};
use tokio::runtime::Handle;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

const AT_ONCE: usize = 20;

/// Each cache ends in one of four ways.
async fn build_and_drop(redis: &Redis, number: usize) {
    if number.is_multiple_of(4) {
        let _connecting = patient(redis.url()).build().unwrap();
        return tokio::task::yield_now().await;
    }
    let (cache, load) = (connected(patient(redis.url())).await, Origin::new().call());
    cache.get_or_load(number.to_string(), MINUTE, || load).await.unwrap();
    match number % 4 {
        1 => cache.shutdown(MINUTE).await.unwrap(),
        2 => cache.invalidate_key(number.to_string()).await.unwrap(),
        _ => {}
    }
}

fn descriptors() -> usize {
    std::fs::read_dir("/dev/fd").unwrap().count()
}

#[tokio::test]
async fn a_thousand_caches_leave_no_task_socket_or_memory_behind() {
    let redis = Redis::start().await;
    let idle = descriptors();
    let heap_after = async |numbers: std::ops::Range<usize>| {
        for first in numbers.step_by(AT_ONCE) {
            join_all((first..first + AT_ONCE).map(|number| build_and_drop(&redis, number))).await;
        }
        eventually("all tasks end", async || Handle::current().metrics().num_alive_tasks() == 0)
            .await;
        eventually("all sockets close", async || descriptors() <= idle).await;
        HEAP.allocated()
    };
    let warm = heap_after(0..100).await;
    let growth = heap_after(100..1100).await.saturating_sub(warm);
    assert!(growth < 100_000, "{growth} bytes are left");
}
