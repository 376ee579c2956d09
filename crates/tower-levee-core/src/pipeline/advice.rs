//! Shows the adviser each load of a layer that can describe its loads.

use futures_util::FutureExt;

use super::tiers::Tiers;
use crate::load::{Audience, Load, Scope, Uncacheable, Unfinished, Verdict};
use crate::model::Start;
use crate::telemetry::advice::{Circumstances, Sampler};

/// What is noted as a load starts, so that the adviser can be told of it when it ends.
pub(super) struct LoadRecorder {
    sampler: Box<dyn Sampler>,
    audience: Audience,
    start: Start,
    scope: Scope,
}

impl LoadRecorder {
    /// Call this in the load's scope, just before it runs.
    pub fn of(load: &impl Load, tiers: &Tiers, audience: Audience) -> Option<Self> {
        let sampler = load.sampler()?;
        Some(Self { sampler, audience, start: tiers.start(), scope: Scope::current() })
    }

    /// Records the load now, or when the rest of its body has arrived.
    pub fn watch(self, tiers: &Tiers, verdict: Verdict) -> Verdict {
        let Verdict::Unfinished(Unfinished { head, rest }) = verdict else {
            self.record(tiers, &verdict);
            return verdict;
        };
        let tiers = tiers.clone();
        let rest = rest.map(move |verdict| self.watch(&tiers, verdict)).boxed();
        Verdict::Unfinished(Unfinished { head, rest })
    }

    fn record(self, tiers: &Tiers, verdict: &Verdict) {
        let (fill, own_tags) = match verdict {
            Verdict::Store(fill) => (Some(fill), &fill.tags[..]),
            Verdict::Uncacheable(_, tags) => (None, &tags[..]),
            _ => (None, &[][..]),
        };
        let inherited = self.scope.inheritance().map(|it| it.sum()).unwrap_or_default();
        let mut tags = inherited.tags;
        tags.extend(own_tags.iter().chain(&tiers.key().implicit_tags()));
        let tags = Vec::from_iter(tags);
        let ledger = &tiers.parts().ledger;
        let life = fill.map(|fill| fill.lifetime.capped().fresh).unwrap_or_default();

        let load = Circumstances {
            key: tiers.key().fingerprint(),
            is_refresh: self.audience == Audience::Refresh,
            is_miss: self.audience == Audience::Flight,
            has_failed: !matches!(verdict, Verdict::Store(_) | Verdict::Uncacheable(..)),
            is_unread: matches!(
                verdict,
                Verdict::Uncacheable(Uncacheable::Forbidden | Uncacheable::TooLarge, _)
            ),
            began: self.start.time,
            fresh_until: inherited.fresh_until.min(tiers.now() + life),
            position: self.start.position,
            is_purged_since: &|position| {
                position < ledger.position() && ledger.has_any_since(&tags, position)
            },
        };
        let mut sample = self.sampler.sample(fill.map(|fill| &fill.value));
        // An entry cannot stand for one that other purges would end.
        sample.response = sample.response.map(|it| tags.iter().fold(it, |it, tag| it.and(tag.0)));
        let adviser = &tiers.parts().config.telemetry.adviser;
        adviser.record(tiers.meter(), &*self.sampler, &sample, &load);
    }
}
