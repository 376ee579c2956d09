//! What a memory hit allocates. The counter replaces the global allocator, so these tests have a
//! binary of their own.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};

use http::Response;
use levee_benches::{FrontEnd, Http, TypedService, Values, get};
use tower::Service;
use tower_levee::Cache;

const SIZE: usize = 10 << 10;
const HITS: u64 = 100;

fn allocations(mut work: impl FnMut()) -> u64 {
    allocation_counter::measure(|| (0..HITS).for_each(|_| work())).count_total
}

/// The allocations of `HITS` hits on a hot entry, none of which may wait.
async fn allocations_of_hits<F: FrontEnd>() -> u64 {
    let cache = Cache::builder("test").build().unwrap();
    let (mut front, key) = (F::new(&cache, SIZE), F::key(0));
    for _ in 0..HITS {
        front.ask(&key).await;
    }
    let count = allocations(|| {
        let size = pin!(front.ask(&key)).poll(&mut Context::from_waker(Waker::noop()));
        assert_eq!(size, SIZE.into());
    });
    assert_eq!(cache.stats().total.memory_hits, 2 * HITS - 1);
    count
}

#[tokio::test]
async fn an_http_hit_allocates_no_more_than_a_clone_of_its_response() {
    let mut http = Http::new(&Cache::builder("test").build().unwrap(), SIZE);
    let Ok(response) = http.0.call(get(&Http::key(0))).await;
    let ready: Response<()> = response.map(drop);
    drop(ready.clone());

    let of_clones = allocations(|| drop(black_box(ready.clone())));
    assert!(of_clones > 0, "the allocator counts");
    assert_eq!(allocations_of_hits::<Http>().await, of_clones);
}

#[tokio::test]
async fn a_typed_hit_allocates_nothing() {
    assert_eq!(allocations_of_hits::<Values>().await, 0);
}

#[tokio::test]
async fn a_hit_on_a_typed_service_allocates_only_its_key() {
    assert_eq!(allocations_of_hits::<TypedService>().await, HITS);
}
