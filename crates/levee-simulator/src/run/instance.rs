//! One simulated process: a real cache, the services on top of it, and its link to the model.

use std::convert::Infallible;
use std::sync::Arc;

use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_levee::simulation::{self, World};
use tower_levee::{Cache, CacheBuilder, Cached, Connection, HttpCacheLayer};

use super::origin::{Origin, OriginFailed, Value, load_number};
use super::plan::is_typed;
use super::record::Run;
use crate::checks::{Answer, Caller};
use crate::model::{Link, Model};
use crate::random::ms;
use crate::scheduler::{Process, Scheduler};

/// Building a large memory tier is slow. No run fills this one, since moka's choice of what to
/// evict does not follow the seed.
pub(super) const MEMORY_CAPACITY: u64 = 1 << 20;

pub(super) struct Instance {
    id: usize,
    run: Arc<Run>,
    cache: Cache,
    layer: HttpCacheLayer,
    link: Link,
    /// The tasks that the cache spawns.
    engine: Process,
    /// The tasks that call the cache.
    callers: Process,
}

impl Instance {
    pub fn start(
        id: usize,
        builder: CacheBuilder,
        run: &Arc<Run>,
        model: &Model,
        scheduler: &Scheduler,
    ) -> Self {
        let span = tracing::error_span!("instance", id);
        let (engine, callers) = (scheduler.process(span.clone()), scheduler.process(span));
        // A near instance can fit a whole read or store between two steps of a distant one.
        let latency = run.plan.latency / run.random().pick(&[1, 8]);
        let (link, spawner) = (model.link(latency), engine.clone());
        let seed = run.random().number();
        let world = World {
            connector: Box::new(link.clone()),
            seed,
            skew: run.random().up_to(ms(100_000)),
            executor: Arc::new(move |task| spawner.spawn(task)),
        };
        let builder = builder.memory_capacity(MEMORY_CAPACITY).max_loads(run.plan.max_loads);
        let cache = simulation::build(builder, world).expect("valid settings");
        let layer = HttpCacheLayer::new(&cache);
        Self { id, run: run.clone(), cache, layer, link, engine, callers }
    }

    pub fn id(&self) -> usize {
        self.id
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn engine(&self) -> &Process {
        &self.engine
    }

    pub fn callers(&self) -> &Process {
        &self.callers
    }

    pub fn origin(&self) -> Origin {
        Origin::new(self.run.clone(), self.id)
    }

    /// The number of its connection to the servers that are the primaries now, once it uses that.
    pub fn connection(&self) -> Option<usize> {
        self.link.connection().filter(|_| self.cache.health().connection == Connection::Connected)
    }

    /// Waits until it has such a connection, and so has replayed its purges.
    pub async fn reconnected(&self) {
        while self.connection().is_none() {
            sleep(ms(5)).await;
        }
    }

    /// Asks for a typed value or an HTTP response, as `key` says.
    pub async fn read(&self, key: u32, caller: Caller) -> Answer {
        if !is_typed(key) {
            return answer_of_response(self.request(Method::GET, key, caller).await);
        }
        let origin = self.origin();
        let (policy, load) =
            (|value: &Value| value.policy.clone(), move || origin.load(key, caller));
        match self.cache.get_or_load_with(key.to_string(), policy, load).await {
            Ok(value) => answer_of_value(&value),
            Err(error) if error.inner().is_some() => Answer::Nothing,
            Err(error) if error.is_overloaded() => Answer::Overloaded,
            Err(error) if error.is_timeout() => Answer::TimedOut,
            Err(error) => Answer::Broken(format!("{error:?}")),
        }
    }

    /// Asks for a typed value, and never loads it.
    pub async fn peek(&self, key: u32) -> Answer {
        self.cache.get(key.to_string()).await.as_ref().map_or(Answer::Nothing, answer_of_value)
    }

    /// Sends a request through the HTTP layer, and reads the whole response.
    pub async fn request(
        &self,
        method: Method,
        key: u32,
        caller: Caller,
    ) -> Response<bytes::Bytes> {
        let request = Request::builder().method(method).uri(path(key));
        let request = match caller {
            Caller::Anonymous => request,
            Caller::ApiKey(user) => request.header("x-api-key", u16::from(user)),
            Caller::Authorization(user) => request.header("authorization", u16::from(user)),
            Caller::Cookie(user) => request.header("cookie", format!("session={user}")),
        };
        let request = request.body(String::new()).expect("a valid request");
        let origin = self.origin();
        let handler = service_fn(move |request| handle(origin.clone(), request, key, caller));
        let Ok(response) = self.layer.layer(handler).oneshot(request).await;
        let (head, body) = response.into_parts();
        Response::from_parts(head, body.collect().await.expect("a whole body").to_bytes())
    }

    /// Adds the cache's own statistics to those of the run.
    pub fn count_stats(&self) {
        let stats = self.cache.stats();
        for (event, times) in [
            ("cache: memory hits", stats.total.memory_hits),
            ("cache: Redis hits", stats.total.redis_hits),
            ("cache: collapsed requests", stats.total.collapsed),
            ("cache: stale answers", stats.total.stale),
            ("cache: bypasses", stats.total.bypassed),
            ("cache: overloaded requests", stats.total.overloaded),
            ("cache: timed-out requests", stats.total.timed_out),
            ("cache: loads", stats.total.loads),
            ("cache: failed loads", stats.total.failed_loads),
            ("cache: refreshes", stats.total.refreshes),
            ("cache: invalidations", stats.invalidations),
            ("cache: gaps", stats.gaps),
            ("cache: connections", stats.connections),
        ] {
            self.run.count(event, times);
        }
    }
}

pub(super) fn path(key: u32) -> String {
    format!("/{key}")
}

/// The inner service. A GET is a load, and anything else is a write that succeeds.
async fn handle(
    origin: Origin,
    request: Request<String>,
    key: u32,
    caller: Caller,
) -> Result<Response<String>, Infallible> {
    let response = Response::builder();
    let response = if request.method() != Method::GET {
        response.status(StatusCode::NO_CONTENT).body(String::new())
    } else {
        match origin.load(key, caller).await {
            Ok(Value { body, policy }) => response.extension(policy).body(body),
            Err(OriginFailed) => {
                response.status(StatusCode::INTERNAL_SERVER_ERROR).body(String::new())
            }
        }
    };
    Ok(response.expect("a valid response"))
}

fn answer_of_value(value: &Cached<Value>) -> Answer {
    answer_of_body(value.body.as_bytes(), value.is_stale())
}

fn answer_of_response(response: Response<bytes::Bytes>) -> Answer {
    let label = response.headers().get("cache-status").and_then(|label| label.to_str().ok());
    let is_stale = label.is_some_and(|label| label.contains("detail=stale"));
    match response.status() {
        StatusCode::OK => answer_of_body(response.body(), is_stale),
        StatusCode::INTERNAL_SERVER_ERROR => Answer::Nothing,
        StatusCode::SERVICE_UNAVAILABLE => Answer::Overloaded,
        StatusCode::GATEWAY_TIMEOUT => Answer::TimedOut,
        _ => Answer::Broken(format!("{response:?}")),
    }
}

fn answer_of_body(body: &[u8], stale: bool) -> Answer {
    let broken = || Answer::Broken(format!("the body \"{}\"", body.escape_ascii()));
    load_number(body).map_or_else(broken, |load| Answer::Body { load, stale })
}
