//! Tokens that rotate.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use levee_testkit::{Links, Logs, PATIENCE, Proxy, Redis, eventually};
use levee_tests::checker::{Deployment, Topology};
use levee_tests::fleet::{connected, patient};
use levee_tests::site::{Backend, FROM_MEMORY, FROM_REDIS, Site};
use tower_levee::fred::types::Builder;
use tower_levee::fred::types::config::{Config, CredentialProvider, Server};
use tower_levee::{Cache, CacheBuilder};

use crate::{fill, page};

/// A service that hands out the current token of the user `app`, or fails while it has none.
#[derive(Clone, Default)]
struct Tokens(Arc<Mutex<Option<String>>>);

impl Tokens {
    /// Makes `token` the only valid one.
    async fn rotate(&self, redis: &Deployment, token: &str) {
        let rule = format!(">{token}");
        redis
            .command(&["ACL", "SETUSER", "app", "on", "resetpass", &rule, "~*", "&*", "+@all"])
            .await;
        *self.0.lock().unwrap() = Some(token.to_owned());
    }

    fn builder(&self, url: String) -> CacheBuilder {
        let tokens = self.clone();
        patient(url).redis_credentials(move || {
            let token = tokens.0.lock().unwrap().clone();
            async move { token.map(|token| ("app", token)).ok_or("the token service is down") }
        })
    }
}

async fn reconnect(redis: &Deployment, cache: &Cache) {
    let connections = cache.stats().connections;
    redis.command(&["CLIENT", "KILL", "USER", "app"]).await;
    let is_back = async || cache.stats().connections > connections && cache.health().is_healthy();
    eventually("it reconnects", is_back).await;
}

#[tokio::test]
async fn a_token_that_rotates_costs_no_load_and_no_memory() {
    for topology in [Topology::Standalone, Topology::Sentinel, Topology::Cluster] {
        let (redis, origin, tokens) =
            (Deployment::start(topology).await, Backend::default(), Tokens::default());
        let logs = Logs::capture();
        tokens.rotate(&redis, "secret-0").await;
        let builder = tokens.builder(redis.url());
        let site = Site::new(connected(builder.clone()).await, &origin);
        let uris: Vec<_> = (0..4).map(|id| page(id, id * 20_000)).collect();
        fill(&Site::new(connected(patient(redis.url())).await, &origin), &uris).await;
        site.get(&uris[0]).await;

        for round in 1..uris.len() {
            tokens.rotate(&redis, &format!("secret-{round}")).await;
            reconnect(&redis, &site).await;
            assert_eq!(site.get(&uris[round - 1]).await.label(), FROM_MEMORY);
            assert_eq!(site.get(&uris[round]).await.label(), FROM_REDIS);
        }
        assert_eq!((origin.calls(), site.stats().gaps), (uris.len(), 0));
        assert!(!format!("{} {builder:?} {site:?}", logs.text()).contains("secret-"));
    }
}

#[tokio::test]
async fn a_read_that_is_under_way_when_its_token_expires_costs_no_load() {
    let (redis, origin, tokens) =
        (Deployment::start(Topology::Standalone).await, Backend::default(), Tokens::default());
    tokens.rotate(&redis, "first").await;
    let proxy = redis.proxy().await;
    let site = Site::new(connected(tokens.builder(proxy.url())).await, &origin);
    Site::new(connected(patient(redis.url())).await, &origin).visit("/item").await;
    let held = proxy.hold_command(|command| command.mentions("levee:test:e1"));
    let read = tokio::spawn(site.get("/item"));
    held.reached().await;
    tokens.rotate(&redis, "second").await;
    proxy.cut(Links::All);
    assert_eq!((read.await.unwrap().label(), origin.calls()), (FROM_REDIS, 1));
}

#[tokio::test]
async fn a_source_that_fails_is_reported_and_the_last_token_stands_in_for_it() {
    let (redis, tokens) = (Deployment::start(Topology::Standalone).await, Tokens::default());
    let cache = tokens.builder(redis.url()).build().unwrap();
    eventually("the breaker opens", async || cache.health().breaker_open).await;
    let health = cache.health();
    assert!(health.cause.unwrap().contains("the token service is down"));
    assert!(health.remedy.unwrap().contains("`redis_credentials`"));

    tokens.rotate(&redis, "first").await;
    eventually("it connects", async || cache.health().is_healthy()).await;
    *tokens.0.lock().unwrap() = None;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(2)).await;
    tokio::time::resume();
    reconnect(&redis, &cache).await;
}

#[tokio::test]
async fn a_source_that_outlasts_several_attempts_to_connect_is_asked_once() {
    let redis = Redis::builder().config("requirepass word").start().await;
    let service = levee_testkit::Origin::new();
    let (hold, asked) = (service.hold_all(), service.clone());
    let builder = Cache::builder("test").redis(redis.url()).redis_credentials(move || {
        let call = asked.call();
        async move { call.await.map(|_| ("", "word")) }
    });
    let cache = builder.build().unwrap();
    let is_waiting =
        async || cache.health().cause.is_some_and(|it| it.contains("not answered yet"));
    eventually("an attempt has given up", is_waiting).await;
    hold.release();
    eventually("it connects", async || cache.health().is_healthy()).await;
    assert_eq!(service.calls(), 1);
}

#[test]
fn credentials_from_two_places_or_without_a_redis_are_refused() {
    let source = || async { Ok::<_, std::io::Error>(("app", "secret")) };
    for builder in [patient("redis://app:secret@127.0.0.1:1"), Cache::builder("test")] {
        let error = builder.redis_credentials(source).build().unwrap_err();
        assert!(error.setting() == "redis_credentials" && !error.to_string().contains("secret"));
    }
}

#[derive(Debug, Default)]
struct Provider {
    calls: AtomicUsize,
}

#[async_trait::async_trait]
impl CredentialProvider for Provider {
    async fn fetch(
        &self,
        _: Option<&Server>,
    ) -> Result<(Option<String>, Option<String>), tower_levee::fred::error::Error> {
        self.calls.fetch_add(1, SeqCst);
        Ok((None, Some("word".into())))
    }

    fn refresh_interval(&self) -> Option<Duration> {
        Some(Duration::from_millis(10))
    }
}

#[tokio::test]
async fn freds_credential_provider_leaves_no_task_behind() {
    let redis = Redis::builder().config("requirepass word").start().await;
    let (proxy, provider) = (Proxy::start(&redis).await, Arc::new(Provider::default()));
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let (before, config) = (tasks(), Config::from_url(&proxy.url()).unwrap());
    let config = Config { credential_provider: Some(provider.clone()), ..config };
    let builder = Cache::builder("test").redis_timeout(PATIENCE);
    let cache = connected(builder.redis_config(Builder::from_config(config))).await;
    for connections in 2..5 {
        proxy.cut(Links::All);
        eventually("it reconnects", async || cache.stats().connections == connections).await;
    }
    cache.shutdown(PATIENCE).await.unwrap();
    eventually("no task is left", async || tasks() == before).await;
    assert!(provider.calls.load(SeqCst) >= 4);
}
