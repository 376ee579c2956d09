//! The origin. Its data changes all the time, so no two loads are alike.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tower_levee::CachePolicy;

use super::plan::SPARED_KEYS;
use super::record::Run;
use crate::checks::{Answer, Caller, Load, NEVER, Product};
use crate::random::ms;

/// More than the 8 KiB above which a renewal reads only the stamp.
const LARGE_BODY: usize = 9 << 10;

/// The origin as one request reaches it.
#[derive(Clone)]
pub(super) struct Origin {
    run: Arc<Run>,
    instance: usize,
    request: Arc<Mutex<Request>>,
}

/// What has become of the request, which shows why the cache calls the origin.
#[derive(Clone, Copy)]
enum Request {
    Waiting,
    /// It got a fresh answer at this time, without a load of its own.
    Hit(Duration),
    /// It has had a load, or another answer, or has hung up.
    Over,
}

/// Stands for a request until it is answered or hangs up.
pub(super) struct Waiting(Origin);

/// What a load gives.
#[derive(Serialize, Deserialize)]
pub(super) struct Value {
    /// See [`body_of`].
    pub body: String,
    /// Only the instance that loaded the value has this.
    #[serde(skip)]
    pub policy: CachePolicy,
}

#[derive(Debug)]
pub(super) struct OriginFailed;

/// A load that is in the history, and ends when this is dropped.
pub(super) struct Running {
    run: Arc<Run>,
    number: u64,
    /// What it is recorded to have given.
    pub product: Product,
}

impl Origin {
    pub fn new(run: Arc<Run>, instance: usize) -> Self {
        Self { run, instance, request: Arc::new(Mutex::new(Request::Waiting)) }
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn waiting(&self) -> Waiting {
        Waiting(self.clone())
    }

    /// Takes as long as a load takes before its body. Gives what should come of it.
    pub async fn work(&self, key: u32, caller: Caller) -> (Running, Value, Product) {
        let (running, value) = self.begin(key, caller, Product::Cancelled);
        let (load_time, product) = self.draw_course();
        if !load_time.is_zero() {
            sleep(load_time).await;
        }
        (running, value, product)
    }

    /// Loads a typed value.
    pub async fn load(self, key: u32, caller: Caller) -> Result<Value, OriginFailed> {
        let (mut running, value, product) = self.work(key, caller).await;
        running.product = product;
        match product {
            Product::Failure => Err(OriginFailed),
            Product::Private => Ok(Value { policy: value.policy.no_store(), ..value }),
            _ => Ok(value),
        }
    }

    /// A value to give to `set`. Keep the first half until that returns.
    pub fn value_to_set(&self, key: u32) -> (Running, Value) {
        self.begin(key, Caller::Anonymous, Product::Set)
    }

    fn draw_course(&self) -> (Duration, Product) {
        let (plan, mut random) = (&self.run.plan.origin, self.run.random());
        let load_time = if random.chance(plan.hung_share) {
            ms(30_500) + random.up_to(ms(5000))
        } else if self.run.is_origin_slow() || random.chance(plan.slow_share) {
            random.up_to(ms(4000))
        } else {
            random.up_to(plan.load_time)
        };
        let product = if random.chance(plan.failure_share) {
            Product::Failure
        } else if random.chance(plan.private_share) {
            Product::Private
        } else {
            Product::Cacheable
        };
        (load_time, product)
    }

    fn begin(&self, key: u32, caller: Caller, product: Product) -> (Running, Value) {
        let (run, plan) = (&self.run, &self.run.plan.origin);
        let mut random = run.random();
        let is_spared = key >= SPARED_KEYS;
        let ttl = if is_spared { plan.spared_ttl } else { random.pick(&plan.ttls) };
        let tags = if is_spared || random.chance(plan.untagged_share) {
            Vec::new()
        } else {
            // The cache cannot know the second tag until the load has ended.
            vec![key % run.plan.tags, random.below(run.plan.tags as usize) as u32]
        };
        let mut policy = CachePolicy::new().ttl(ttl).tags(tags.iter().map(u32::to_string));
        let mut stale_window = Duration::ZERO;
        if random.chance(plan.stale_window_share) {
            let grant =
                random.pick(&[CachePolicy::stale_while_revalidate, CachePolicy::stale_if_error]);
            (policy, stale_window) = (grant(policy, ttl), ttl);
        }
        if let Some(soft_timeout) = plan.soft_timeout {
            policy = policy.soft_timeout(soft_timeout);
        }

        let request = std::mem::replace(&mut *self.request.lock(), Request::Over);
        let has_caller = matches!(request, Request::Waiting);
        let hit_at = if let Request::Hit(at) = request { Some(at) } else { None };
        let (instance, began, ended) = (self.instance, run.now(), NEVER);
        let load = Load {
            instance,
            key,
            caller,
            tags,
            began,
            ended,
            opened: None,
            has_caller,
            hit_at,
            ttl,
            stale_window,
            product,
        };
        let loads = &mut run.history().loads;
        let number = loads.len() as u64;
        loads.insert(number, load);
        let value = Value { body: body_of(run, number), policy };
        (Running { run: run.clone(), number, product }, value)
    }
}

impl Waiting {
    pub fn answered(self, answer: &Answer) {
        let mut request = self.0.request.lock();
        if let (Request::Waiting, Answer::Body { stale: false, .. }) = (*request, answer) {
            *request = Request::Hit(self.0.run.now());
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut request = self.0.request.lock();
        if matches!(*request, Request::Waiting) {
            *request = Request::Over;
        }
    }
}

impl Running {
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Its head is out, and a body of unknown length follows.
    pub fn open(&self) {
        let now = self.run.now();
        if let Some(load) = self.run.history().loads.get_mut(&self.number) {
            load.opened = Some(now);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let now = self.run.now();
        if let Some(load) = self.run.history().loads.get_mut(&self.number) {
            (load.ended, load.product) = (now, self.product);
            if self.product == Product::Set {
                load.began = now;
            }
        }
    }
}

/// The body that the load with this `number` gives: that number, and perhaps padding.
pub(super) fn body_of(run: &Run, number: u64) -> String {
    let padding = " ".repeat(if run.plan.origin.has_large_bodies { LARGE_BODY } else { 0 });
    format!("{number:08} {padding}.")
}

/// The number of the load that made `body`.
pub(super) fn load_number(body: &[u8]) -> Option<u64> {
    str::from_utf8(body.split(|&byte| byte == b' ').next()?).ok()?.parse().ok()
}
