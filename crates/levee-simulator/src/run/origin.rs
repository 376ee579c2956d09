//! The origin. Its data changes all the time, so no two loads are alike.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tower_levee::CachePolicy;

use super::plan::SPARED_KEYS;
use super::record::Run;
use crate::checks::{Caller, Load, NEVER, Product};
use crate::random::ms;

/// More than the 8 KiB above which a renewal reads only the stamp.
const LARGE_BODY: usize = 9 << 10;

/// The origin as one instance reaches it.
#[derive(Clone)]
pub(super) struct Origin {
    run: Arc<Run>,
    instance: usize,
}

/// What a load gives.
#[derive(Serialize, Deserialize)]
pub(super) struct Value {
    /// The load's number, perhaps with padding.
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
    product: Product,
}

impl Origin {
    pub fn new(run: Arc<Run>, instance: usize) -> Self {
        Self { run, instance }
    }

    pub async fn load(self, key: u32, caller: Caller) -> Result<Value, OriginFailed> {
        let (mut running, value) = self.begin(key, caller, Product::Cancelled);
        let (load_time, product) = self.draw_course();
        if !load_time.is_zero() {
            sleep(load_time).await;
        }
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
        } else if random.chance(plan.slow_share) {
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

        let (instance, began, ended) = (self.instance, run.now(), NEVER);
        let load = Load { instance, key, caller, tags, began, ended, ttl, stale_window, product };
        let loads = &mut run.history().loads;
        let number = loads.len() as u64;
        loads.insert(number, load);
        let padding = " ".repeat(if plan.has_large_bodies { LARGE_BODY } else { 0 });
        let value = Value { body: format!("{number} {padding}"), policy };
        (Running { run: run.clone(), number, product }, value)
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

/// The number of the load that made `body`.
pub(super) fn load_number(body: &[u8]) -> Option<u64> {
    str::from_utf8(body.split(|&byte| byte == b' ').next()?).ok()?.parse().ok()
}
