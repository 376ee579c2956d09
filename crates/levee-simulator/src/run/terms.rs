//! What the origin says about how its data may be cached.

use std::time::Duration;

use tower_levee::CachePolicy;

use super::plan::SPARED_KEYS;
use super::record::Run;

/// The policy of one load's result.
#[derive(Default)]
pub(super) struct Terms {
    pub ttl: Duration,
    pub tags: Vec<u32>,
    /// Whether the result may not be stored.
    pub is_private: bool,
    /// Grants one of the stale windows, which is as long as the TTL.
    grant: Option<fn(CachePolicy, Duration) -> CachePolicy>,
    soft_timeout: Option<Duration>,
}

impl Terms {
    pub fn draw(run: &Run, key: u32) -> Self {
        let (plan, mut random) = (&run.plan.origin, run.random());
        let is_spared = key >= SPARED_KEYS;
        let tags = if is_spared || random.chance(plan.untagged_share) {
            Vec::new()
        } else {
            // The cache cannot know the second tag until the load has ended.
            vec![key % run.plan.tags, random.below(run.plan.tags as usize) as u32]
        };
        let grant =
            random.pick(&[CachePolicy::stale_while_revalidate, CachePolicy::stale_if_error]);
        Self {
            ttl: if is_spared { plan.spared_ttl } else { random.pick(&plan.ttls) },
            tags,
            is_private: random.chance(plan.private_share),
            grant: random.chance(plan.stale_window_share).then_some(grant),
            soft_timeout: plan.soft_timeout,
        }
    }

    /// Those of a key that a batch leaves out. They depend on the key alone, which is all that the
    /// batch's policy is told.
    pub fn of_absence(run: &Run, key: u32) -> Self {
        let tags = Vec::from_iter((key < SPARED_KEYS).then_some(key % run.plan.tags));
        Self { ttl: run.plan.origin.absent_ttl, tags, ..Self::default() }
    }

    pub fn stale_window(&self) -> Duration {
        self.grant.map_or(Duration::ZERO, |_| self.ttl)
    }

    /// The policy of a typed value.
    pub fn policy(&self) -> CachePolicy {
        let policy = self.policy_if_public();
        if self.is_private { policy.no_store() } else { policy }
    }

    /// A response has more than one way to forbid storing, so this leaves that out.
    pub fn policy_if_public(&self) -> CachePolicy {
        let mut policy = self.tagged().ttl(self.ttl);
        policy.soft_timeout = self.soft_timeout;
        self.grant.iter().fold(policy, |policy, grant| grant(policy, self.ttl))
    }

    /// Without a TTL, the absence is not remembered.
    pub fn policy_of_absence(&self) -> CachePolicy {
        let policy = self.tagged().ttl(Duration::from_secs(1));
        if self.ttl.is_zero() { policy } else { policy.absent_ttl(self.ttl) }
    }

    fn tagged(&self) -> CachePolicy {
        CachePolicy::new().tags(self.tags.iter().map(u32::to_string))
    }
}
