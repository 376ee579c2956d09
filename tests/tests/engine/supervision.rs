//! A panic in the program's metrics recorder or log subscriber does not end the Redis tier.
//!
//! Each test has a runtime of one thread, so what it installs for that thread reaches every task.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use levee_testkit::{Links, Logs, Origin, Proxy, Redis, eventually, within};
use levee_tests::fleet::{MINUTE, connected, instances, patient, settle};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use tower_levee::{Cache, CacheBuilder, Connection};
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

const ONCE: usize = 1;
const ALWAYS: usize = usize::MAX;

/// A recorder and subscriber that panics at the metrics or messages that contain some text.
#[derive(Clone)]
struct Faulty {
    text: &'static str,
    most_panics: usize,
    matches: Arc<AtomicUsize>,
}

impl Faulty {
    fn at(text: &'static str, most_panics: usize) -> Self {
        Self { text, most_panics, matches: Arc::default() }
    }

    fn see(&self, text: &str) {
        if text.contains(self.text) && self.matches.fetch_add(1, SeqCst) < self.most_panics {
            panic!("told to panic at {text:?}");
        }
    }

    /// Waits until the text has come `count` times, with or without a panic.
    async fn has_seen(&self, count: usize) {
        let what = format!("{:?} has come {count} times", self.text);
        eventually(&what, async || self.matches.load(SeqCst) >= count).await;
    }

    /// Makes this the thread's subscriber until the result is dropped.
    fn subscribe(&self) -> impl Sized + use<> {
        // A capture keeps the tests on other threads from switching events off for this one.
        drop(Logs::capture());
        tracing::subscriber::set_default(Registry::default().with(self.clone()))
    }
}

impl Recorder for Faulty {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.see(key.name());
        Counter::noop()
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.see(key.name());
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.see(key.name());
        Histogram::noop()
    }
}

impl<S: Subscriber> Layer<S> for Faulty {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                self.see(&format!("{value:?}"));
            }
        });
    }
}

/// Copies in memory outlast the test, so only the bus can tell an instance of a purge.
fn builder(url: String) -> CacheBuilder {
    patient(url).memory_ttl(MINUTE)
}

async fn read(cache: &Cache, key: &str, origin: &Origin) -> u64 {
    let load = origin.call();
    *within("a read ends", cache.get_or_load(key, MINUTE, || load)).await.unwrap()
}

/// Asserts that each of the two instances gets what the other loads, and hears what it purges.
async fn assert_is_a_fleet(caches: &[Cache]) {
    for (key, loader, other) in [("a", &caches[0], &caches[1]), ("b", &caches[1], &caches[0])] {
        let origin = Origin::new();
        assert_eq!(read(loader, key, &origin).await, 1);
        settle(caches).await;
        assert_eq!(read(other, key, &origin).await, 1);
        assert_eq!(origin.calls(), 1, "the load is not shared");

        origin.bump();
        loader.invalidate_key(key).await.unwrap();
        assert_eq!(read(other, key, &origin).await, 2, "the purge is not heard");
    }
}

/// Waits until `cache` is connected for at least the `count`th time.
async fn connects(cache: &Cache, count: u64) {
    eventually("the instance connects", async || {
        cache.stats().connections >= count && cache.health().connection == Connection::Connected
    })
    .await;
}

async fn assert_survives_recorder(metric: &'static str, most_panics: usize) {
    let recorder = Faulty::at(metric, most_panics);
    let _installed = metrics::set_default_local_recorder(&recorder);
    let redis = Redis::start().await;
    let caches = instances(2, builder(redis.url())).await;
    for key in ["first", "second", "third"] {
        assert_eq!(read(&caches[0], key, &Origin::new()).await, 1);
    }

    // With two instances, a third report shows that one of them has gone on reporting.
    recorder.has_seen(3).await;
    assert_is_a_fleet(&caches).await;
    for cache in &caches {
        let stats = cache.stats();
        assert_eq!((stats.connections, stats.redis_errors, stats.total.failed_loads), (1, 0, 0));
        cache.shutdown(MINUTE).await.unwrap();
    }
}

#[tokio::test]
async fn a_recorder_that_panics_at_a_redis_command_costs_no_connection() {
    assert_survives_recorder("levee_redis_duration_seconds", ONCE).await;
    assert_survives_recorder("levee_redis_duration_seconds", ALWAYS).await;
}

#[tokio::test]
async fn a_recorder_that_panics_at_a_load_fails_no_load() {
    assert_survives_recorder("levee_load_duration_seconds", ONCE).await;
    assert_survives_recorder("levee_load_duration_seconds", ALWAYS).await;
}

#[tokio::test]
async fn a_recorder_that_panics_in_the_background_is_given_later_counts() {
    assert_survives_recorder("levee_invalidations_total", ONCE).await;
    assert_survives_recorder("levee_invalidations_total", ALWAYS).await;
}

#[tokio::test]
async fn a_recorder_that_panics_at_every_metric_is_survived() {
    assert_survives_recorder("levee_", ALWAYS).await;
}

/// An instance connects, loses Redis and connects again, with a subscriber that panics at `message`.
async fn assert_survives_subscriber(message: &'static str, most_panics: usize) {
    let redis = Redis::start().await;
    let proxy = Proxy::start(&redis).await;
    let healthy = connected(builder(redis.url())).await;

    let subscriber = Faulty::at(message, most_panics);
    let _installed = subscriber.subscribe();
    let cache = builder(proxy.url()).build().unwrap();
    connects(&cache, 1).await;
    proxy.refuse();
    proxy.cut(Links::All);
    eventually("the breaker opens", async || cache.health().breaker_open).await;
    // It misses a purge that the log has lost, which is a gap.
    healthy.invalidate_tag("missed").await.unwrap();
    redis.command(&["DEL", "levee:test:bus-log{levee:test:bus}"]).await;
    let connections = cache.stats().connections;
    proxy.accept();
    connects(&cache, connections + 1).await;

    subscriber.has_seen(1).await;
    assert_is_a_fleet(&[cache, healthy]).await;
}

#[tokio::test]
async fn a_subscriber_that_panics_at_the_outage_is_survived() {
    assert_survives_subscriber("Redis is unavailable", ONCE).await;
    assert_survives_subscriber("Redis is unavailable", ALWAYS).await;
}

#[tokio::test]
async fn a_subscriber_that_panics_at_the_connection_is_survived() {
    assert_survives_subscriber("connected to Redis", ONCE).await;
    assert_survives_subscriber("connected to Redis", ALWAYS).await;
}

#[tokio::test]
async fn a_subscriber_that_panics_at_a_gap_on_the_bus_is_survived() {
    assert_survives_subscriber("a gap on the bus", ONCE).await;
    assert_survives_subscriber("a gap on the bus", ALWAYS).await;
}

#[tokio::test]
async fn a_subscriber_that_panics_at_every_message_is_survived() {
    assert_survives_subscriber("", ALWAYS).await;
}
