//! One simulated process: a real cache, the services on top of it, and its link to the model.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_levee::simulation::{self, World};
use tower_levee::{Cache, CacheBuilder, Cached, Connection, HttpCacheLayer};

use super::http::{Form, answer_of_response, handle, path};
use super::origin::{Origin, Value, load_number};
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
    pub async fn read(&self, key: u32, caller: Caller, form: Form) -> Answer {
        let origin = self.origin();
        let waiting = origin.waiting();
        let answer = if is_typed(key) {
            self.read_value(origin, key, caller).await
        } else {
            let response = self.send(origin, form.request(), key, caller).await;
            answer_of_response(&self.run, form, response)
        };
        waiting.answered(&answer);
        answer
    }

    async fn read_value(&self, origin: Origin, key: u32, caller: Caller) -> Answer {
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

    /// Sends a PUT through the HTTP layer.
    pub async fn put(&self, key: u32) {
        let request = Request::builder().method(Method::PUT);
        let response = self.send(self.origin(), request, key, Caller::Anonymous).await;
        response.expect("a write has no body to break");
    }

    /// Sends a request through the HTTP layer, and reads the whole response.
    async fn send(
        &self,
        origin: Origin,
        request: http::request::Builder,
        key: u32,
        caller: Caller,
    ) -> io::Result<Response<Bytes>> {
        let request = request.uri(path(&self.run, key));
        let request = match caller {
            Caller::Anonymous => request,
            Caller::ApiKey(user) => request.header("x-api-key", u16::from(user)),
            Caller::Authorization(user) => request.header("authorization", u16::from(user)),
            Caller::Cookie(user) => request.header("cookie", format!("session={user}")),
        };
        let request = request.body(String::new()).expect("a valid request");
        let handler = service_fn(move |request| handle(origin.clone(), request, key, caller));
        let Ok(response) = self.layer.layer(handler).oneshot(request).await;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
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

fn answer_of_value(value: &Cached<Value>) -> Answer {
    let broken = || Answer::Broken(format!("the value {:?}", value.body));
    let body = |load| Answer::Body { load, stale: value.is_stale() };
    load_number(value.body.as_bytes()).map_or_else(broken, body)
}
