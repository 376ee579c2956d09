//! An axum service in front of a scripted origin, on one instance or on several.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::Query;
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures_util::future::join_all;
use http::StatusCode;
use levee_testkit::{Origin, PATIENCE, Proxy, Redis, within};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tower_levee::{Cache, CacheBuilder, Clock, HttpCacheLayer};

use crate::fleet::{MINUTE, connected, patient};
use crate::web::{self, Answer};

/// The label of a response that its own request loaded.
pub const LOADED: &str = "fwd=miss; stored";
/// The label of a fresh response from memory.
pub const FROM_MEMORY: &str = "hit; detail=memory";
/// The label of a fresh response from Redis.
pub const FROM_REDIS: &str = "hit; detail=redis";

type Head = (StatusCode, Vec<(&'static str, &'static str)>);

/// Answers every path with the version of an [`Origin`], or with a 500 if that fails.
///
/// `?tags=a,b` tags the response, and `?pad=N` adds N bytes that do not compress to its body.
#[derive(Clone, Debug, Default)]
pub struct Backend {
    origin: Origin,
    head: Arc<Mutex<Head>>,
}

impl Backend {
    /// Sets the status and headers for calls that start from now on.
    pub fn set_head(&self, status: StatusCode, headers: &[(&'static str, &'static str)]) {
        *self.head.lock().unwrap() = (status, headers.to_vec());
    }

    /// [`set_head`](Self::set_head) for a 200 with this `Cache-Control`.
    pub fn set_cache_control(&self, directives: &'static str) {
        self.set_head(StatusCode::OK, &[("cache-control", directives)]);
    }

    async fn answer(self, Query(query): Query<HashMap<String, String>>) -> Response {
        let (status, headers) = self.head.lock().unwrap().clone();
        let Ok(version) = self.origin.call().await else {
            return (StatusCode::INTERNAL_SERVER_ERROR, "it broke").into_response();
        };
        let tags = AppendHeaders(query.get("tags").map(|tags| ("cache-tag", tags.clone())));
        let mut response =
            (status, AppendHeaders(headers), tags, version.to_string()).into_response();
        if let Some(len) = query.get("pad") {
            *response.body_mut() = padded(version, len.parse().unwrap()).into();
        }
        response
    }
}

/// `version`, and then `len` more bytes, of which the first is a space.
fn padded(version: u64, len: usize) -> Vec<u8> {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; 1 << 20];
        StdRng::seed_from_u64(0).fill_bytes(&mut noise);
        noise[0] = b' ';
        noise
    });
    // It repeats, but further apart than zstd looks back.
    let noise = NOISE.repeat(len / NOISE.len());
    [version.to_string().as_bytes(), &noise, &NOISE[..len % NOISE.len()]].concat()
}

impl Deref for Backend {
    type Target = Origin;

    fn deref(&self) -> &Origin {
        &self.origin
    }
}

/// The version in an answer from a [`Backend`].
#[track_caller]
pub fn version(answer: &Answer) -> u64 {
    let digits = answer.body.split(|&byte| byte == b' ').next().unwrap_or_default();
    let digits = String::from_utf8_lossy(digits);
    digits.parse().unwrap_or_else(|_| panic!("no version in {answer:?}"))
}

/// One instance with a [`Backend`] behind its layer. It dereferences to its [`Cache`].
#[derive(Clone, Debug)]
pub struct Site {
    cache: Cache,
    app: Router,
}

impl Site {
    /// With a TTL of a minute.
    pub fn new(cache: Cache, backend: &Backend) -> Self {
        Self::with_layer(cache, backend, |layer| layer.ttl(MINUTE))
    }

    /// With the layer that `configure` makes.
    pub fn with_layer(
        cache: Cache,
        backend: &Backend,
        configure: impl FnOnce(HttpCacheLayer) -> HttpCacheLayer,
    ) -> Self {
        let backend = backend.clone();
        // HEAD is for `has`. Its refusal is not stored, marks no key, and is no call to the origin.
        let refuse = async || (StatusCode::METHOD_NOT_ALLOWED, [("cache-control", "no-store")]);
        let handler = axum::routing::get(move |query| backend.answer(query)).head(refuse);
        let layer = configure(HttpCacheLayer::new(&cache));
        // `with_state` builds the service now, and not again for each request.
        Self { cache, app: Router::new().route("/{*path}", handler).layer(layer).with_state(()) }
    }

    /// Sends any request without a body.
    pub fn send(
        &self,
        method: &str,
        uri: &str,
        headers: &[(&str, &str)],
    ) -> impl Future<Output = Answer> + use<> {
        web::send(&self.app, web::request(method, uri, headers))
    }

    /// Sends a GET.
    pub fn get(&self, uri: &str) -> impl Future<Output = Answer> + use<> {
        self.send("GET", uri, &[])
    }

    /// Sends a GET, and waits for the store or refresh that it starts.
    pub async fn visit(&self, uri: &str) -> Answer {
        let answer = within("a request is answered", self.get(uri)).await;
        self.settled().await;
        answer
    }

    /// Whether either tier would answer. It asks with HEAD, which refreshes no GET's entry.
    pub async fn has(&self, uri: &str) -> bool {
        self.send("HEAD", uri, &[]).await.label().starts_with("hit")
    }

    /// Waits until no load, refresh or store is running.
    pub async fn settled(&self) {
        within("background work to end", self.cache.settle()).await;
    }

    /// Starts `count` GETs. On a runtime of one thread, each has its answer or is in a flight when
    /// this returns.
    pub async fn herd(&self, uri: &str, count: usize) -> Herd {
        let (unstarted, mut started) = mpsc::channel::<()>(1);
        let requests = std::iter::repeat_n(unstarted, count).map(|unstarted| {
            let answer = self.get(uri);
            tokio::spawn(async move {
                drop(unstarted);
                answer.await
            })
        });
        let herd = Herd(requests.collect());
        started.recv().await;
        // Reads are answered in order. The first of these is behind the herd's read, and the second
        // behind the tasks which that wakes.
        for _ in 0..2 {
            self.cache.get::<()>("a barrier").await;
        }
        herd
    }
}

impl Deref for Site {
    type Target = Cache;

    fn deref(&self) -> &Cache {
        &self.cache
    }
}

/// Requests that are under way.
#[derive(Debug)]
pub struct Herd(Vec<JoinHandle<Answer>>);

impl Herd {
    /// Starts `count` GETs on each site, as [`Site::herd`] does.
    pub async fn across(sites: &[Site], uri: &str, count: usize) -> Self {
        let herds = join_all(sites.iter().map(|site| site.herd(uri, count))).await;
        Self(herds.into_iter().flat_map(|herd| herd.0).collect())
    }

    /// Waits for every answer.
    pub async fn answers(self) -> Vec<Answer> {
        let answers = within("a herd is answered", join_all(self.0)).await;
        answers.into_iter().map(|answer| answer.expect("a request panicked")).collect()
    }

    /// Waits for every answer, and gives the distinct versions among them, in order.
    pub async fn versions(self) -> Vec<u64> {
        let mut versions: Vec<_> = self.answers().await.iter().map(version).collect();
        versions.sort_unstable();
        versions.dedup();
        versions
    }

    /// Drops every request.
    pub async fn hang_up(self) {
        self.0.iter().for_each(JoinHandle::abort);
        join_all(self.0).await;
    }
}

/// Runs `steps` while tokio's timers stand still, so that only a message can wake a waiter.
pub async fn without_polling<T>(steps: impl Future<Output = T>) -> T {
    let (done, ended) = std::sync::mpsc::channel();
    // A paused timer does not skip ahead while a blocking task runs.
    let brake = tokio::task::spawn_blocking(move || ended.recv_timeout(PATIENCE));
    tokio::time::pause();
    let output = steps.await;
    tokio::time::resume();
    let _ = done.send(());
    brake.await.unwrap().expect("something waited for a timer");
    output
}

/// Returns once each site's request for the lease has had its answer.
pub async fn await_waiters(sites: &[Site]) {
    for site in sites {
        // The first use of a script takes two round trips.
        for _ in 0..2 {
            site.herd("/", 0).await;
        }
    }
}

/// A Redis, a backend and a clock for the instances of one test.
#[derive(Debug)]
pub struct Rig {
    /// Their Redis.
    pub redis: Redis,
    /// Their origin.
    pub origin: Backend,
    /// Their clock.
    pub clock: Clock,
}

impl Rig {
    /// With a Redis of the default settings.
    pub async fn start() -> Self {
        Self::around(Redis::start().await)
    }

    /// With this Redis.
    pub fn around(redis: Redis) -> Self {
        Self { redis, origin: Backend::default(), clock: Clock::new() }
    }

    /// Lets `seconds` pass at once.
    pub fn advance(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    /// The settings of a [`patient`] instance on this rig's clock.
    pub fn builder(&self) -> CacheBuilder {
        patient(self.redis.url()).clock(self.clock.clone())
    }

    /// A connected instance.
    pub async fn site(&self) -> Site {
        self.site_from(self.builder()).await
    }

    /// A connected instance with these settings.
    pub async fn site_from(&self, builder: CacheBuilder) -> Site {
        Site::new(connected(builder).await, &self.origin)
    }

    /// Several connected instances with these settings.
    pub async fn sites<const N: usize>(&self, builder: CacheBuilder) -> [Site; N] {
        let sites = join_all((0..N).map(|_| self.site_from(builder.clone()))).await;
        sites.try_into().expect("N sites")
    }

    /// A connected instance with these settings, and a proxy between it and Redis.
    pub async fn proxied(&self, builder: CacheBuilder) -> (Site, Proxy) {
        let proxy = Proxy::start(&self.redis).await;
        (self.site_from(builder.redis(proxy.url())).await, proxy)
    }

    /// An instance with Redis and one without, for what must hold on both.
    pub async fn with_and_without_redis(
        &self,
        configure: impl Fn(CacheBuilder) -> CacheBuilder,
    ) -> [Site; 2] {
        let alone = configure(Cache::builder("test").jitter(0.0).clock(self.clock.clone()));
        let alone = Site::new(alone.build().expect("valid settings"), &self.origin);
        [self.site_from(configure(self.builder())).await, alone]
    }

    /// The names in Redis of one kind: `e` for entries, `l` for leases, `t` for tokens, `s` for
    /// the sets of tags, `d` for those being swept, `b` for large bodies and `n` for a new namespace's mark.
    pub async fn keys(&self, kind: char) -> Vec<String> {
        self.redis.keys(&format!("levee:*:{kind}*:{{*")).await
    }

    /// The one name of that kind.
    pub async fn key(&self, kind: char) -> String {
        let [key] = self.keys(kind).await.try_into().expect("one key of the kind");
        key
    }
}
