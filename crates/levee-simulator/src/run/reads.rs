//! The ways to read keys through a cache, for a caller or for a load, and how they are recorded.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};
use tower_levee::{Cached, LoadError};

use super::http::{Form, answer_of_response, handle, path};
use super::instance::Instance;
use super::origin::{Origin, OriginFailed, Value, load_number};
use super::plan::is_typed;
use super::terms::Terms;
use crate::checks::{Answer, Caller, Read};

/// How a typed key is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Alone,
    Inline,
    /// With other keys, through `get_or_load_many`.
    Batch,
    /// With `get`, which never loads. Only loads and the observer do that.
    Peek,
}

/// Makes requests on one instance.
#[derive(Clone)]
pub(super) struct Reader {
    instance: Arc<Instance>,
    /// The numbers of the loads that it reads for, which are one call of the origin.
    loads: Vec<u64>,
}

impl Reader {
    /// For a caller outside any load.
    pub fn new(instance: &Arc<Instance>) -> Self {
        Self::inside(instance, Vec::new())
    }

    pub fn inside(instance: &Arc<Instance>, loads: Vec<u64>) -> Self {
        Self { instance: instance.clone(), loads }
    }

    /// Reads `keys` all at once, or one after the other. The typed ones may be a batch.
    pub fn read_parts(self, keys: Vec<u32>) -> BoxFuture<'static, ()> {
        async move {
            let run = self.instance.run();
            let way = run.random().pick(&run.plan.ways);
            let (batch, others): (Vec<_>, _) =
                keys.into_iter().partition(|&key| way == Way::Batch && is_typed(key));
            let mut reads = Vec::new();
            if !batch.is_empty() {
                run.count("batches inside loads", 1);
                reads.push(self.read_many(batch).boxed());
            }
            for key in others {
                let way = if run.random().chance(10) { Way::Peek } else { way };
                reads.push(self.read(key, way, Caller::Anonymous, Form::Get).boxed());
            }
            if run.random().chance(70) {
                run.count("loads that join siblings", (reads.len() > 1).into());
                join_all(reads).await;
            } else {
                for read in reads {
                    read.await;
                }
            }
        }
        .boxed()
    }

    /// Asks for a typed value in this `way`, or for an HTTP response in this `form`.
    pub async fn read(&self, key: u32, way: Way, caller: Caller, form: Form) {
        let (run, cache) = (self.instance.run(), self.instance.cache());
        if is_typed(key) && way == Way::Batch {
            return self.read_many(vec![key]).await;
        }
        let origin = self.origin();
        let reading = async {
            let answer = match way {
                _ if !is_typed(key) => {
                    let response = self.send(origin.clone(), form.request(), key, caller).await;
                    answer_of_response(run, form, response)
                }
                Way::Peek => {
                    let value = cache.get(key.to_string()).await;
                    value.as_ref().map_or(Answer::Missed, answer_of_value)
                }
                Way::Inline => {
                    run.count("inline reads", 1);
                    let (origin, terms) = (origin.inline(), Terms::draw(run, key));
                    let (policy, load) = (terms.policy(), || origin.load(key, terms));
                    answer_of(cache.get_or_load_inline(key.to_string(), policy, load).await)
                }
                Way::Alone | Way::Batch => {
                    let (origin, policy) = (origin.clone(), |value: &Value| value.policy.clone());
                    let load = async move || {
                        let terms = Terms::draw(origin.run(), key);
                        origin.load(key, terms).await
                    };
                    answer_of(cache.get_or_load_with(key.to_string(), policy, load).await)
                }
            };
            vec![answer]
        };
        let waiting = origin.waiting();
        let reading = reading.inspect(|answers| waiting.answered(&answers[0]));
        self.record(&[key], caller, form, reading).await;
    }

    /// Asks for typed values in one batch. An error is the answer for each of its keys.
    pub async fn read_many(&self, keys: Vec<u32>) {
        let (origin, run) = (self.origin().for_any_reason(), self.instance.run().clone());
        run.count("batches", 1);
        let policy = move |&key: &u32, value: Option<&Value>| match value {
            Some(value) => value.policy.clone(),
            None => Terms::of_absence(&run, key).policy_of_absence(),
        };
        let load = move |keys| origin.load_many(keys);
        let reading = async {
            match self.instance.cache().get_or_load_many_with(keys.clone(), policy, load).await {
                Ok(values) => {
                    let answer = |key| values.get(key).map_or(Answer::Absent, answer_of_value);
                    keys.iter().map(answer).collect()
                }
                Err(error) => vec![answer_of(Err(error)); keys.len()],
            }
        };
        self.record(&keys, Caller::Anonymous, Form::Get, reading).await;
    }

    /// Sends a PUT through the HTTP layer.
    pub async fn put(&self, key: u32) {
        let request = Request::builder().method(Method::PUT);
        let response = self.send(self.origin(), request, key, Caller::Anonymous).await;
        response.expect("a write has no body to break");
    }

    pub fn origin(&self) -> Origin {
        Origin::new(self.instance.clone(), self.loads.first().copied())
    }

    /// Sends a request through the HTTP layer, and reads the whole response.
    async fn send(
        &self,
        origin: Origin,
        request: http::request::Builder,
        key: u32,
        caller: Caller,
    ) -> io::Result<Response<Bytes>> {
        let request = request.uri(path(self.instance.run(), key));
        let request = match caller {
            Caller::Anonymous => request,
            Caller::ApiKey(user) => request.header("x-api-key", u16::from(user)),
            Caller::Authorization(user) => request.header("authorization", u16::from(user)),
            Caller::Cookie(user) => request.header("cookie", format!("session={user}")),
        };
        let request = request.body(String::new()).expect("a valid request");
        let handler = service_fn(move |request| handle(origin.clone(), request, key, caller));
        let Ok(response) = self.instance.layer().layer(handler).oneshot(request).await;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }

    /// Records one read for each of `keys`, with the answers that `reading` gives in their order.
    async fn record(
        &self,
        keys: &[u32],
        caller: Caller,
        form: Form,
        reading: impl Future<Output = Vec<Answer>>,
    ) {
        let run = self.instance.run();
        let _open = self.instance.open_reads(keys.len());
        let (began, connection) = (run.now(), self.instance.connection());
        let answers = reading.await;
        let instance = (!self.instance.is_observer()).then(|| self.instance.id());
        let is_connected =
            instance.and(connection).is_some() && connection == self.instance.connection();
        let (is_head, ended) = (form == Form::Head, run.now());
        let mut history = run.history();
        for (&key, answer) in keys.iter().zip(answers) {
            let read = Read { instance, key, caller, is_head, began, ended, is_connected, answer };
            for number in &self.loads {
                history.loads.entry(*number).and_modify(|load| load.parts.push(read.clone()));
            }
            if self.loads.is_empty() {
                history.reads.push(read);
            }
        }
    }
}

fn answer_of(result: Result<Cached<Value>, LoadError<OriginFailed>>) -> Answer {
    match result {
        Ok(value) => answer_of_value(&value),
        Err(error) if error.inner().is_some() => Answer::Nothing,
        Err(error) if error.is_overloaded() => Answer::Overloaded,
        Err(error) if error.is_timeout() => Answer::TimedOut,
        Err(error) => Answer::Broken(format!("{error:?}")),
    }
}

fn answer_of_value(value: &Cached<Value>) -> Answer {
    let broken = || Answer::Broken(format!("the value {:?}", value.body));
    let body = |load| Answer::Body { load, stale: value.is_stale() };
    load_number(value.body.as_bytes()).map_or_else(broken, body)
}
