//! What tower-levee aims for in each row.

use crate::contenders::Contender;
use crate::rows::{Figures, Row};

/// A bound on tower-levee's figure.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// So many times the speed of the fastest peer that has a Redis tier.
    TimesTwoTierPeer(f64),
    NoPeerFaster,
    OneRoundTrip,
    AtMost(f64),
    /// At most so many times the figure of this contender.
    AtMostTimes(f64, Contender),
    /// This percentage of the floor's requests per second.
    PercentOfFloor(f64),
    /// Fewer nanoseconds than this above the floor.
    AddsUnder(f64),
    NoExtraAllocation,
}

pub(crate) struct Verdict {
    pub(crate) measured: String,
    pub(crate) met: bool,
}

impl Verdict {
    /// Whether tower-levee's figure is at most `times` the lowest of those `among` the others.
    pub(crate) fn at_most(
        times: f64,
        figures: &Figures,
        among: impl Fn(Contender) -> bool,
    ) -> Option<Self> {
        let ours = *figures.get(&Contender::TowerLevee)?;
        let others = figures.iter().filter(|(who, _)| among(**who));
        let (other, theirs) = others.min_by(|a, b| a.1.total_cmp(b.1))?;
        Some(Self {
            measured: format!("{:.3}x {other}", ours / theirs),
            met: ours <= times * theirs,
        })
    }
}

impl Target {
    pub(crate) fn of(row: Row) -> &'static [Self] {
        match row {
            Row::Hot | Row::Hot2 | Row::Large => &[Self::TimesTwoTierPeer(3.5)],
            Row::Zipf | Row::Zipf2 => &[Self::TimesTwoTierPeer(3.5), Self::NoPeerFaster],
            Row::Redis64 | Row::RedisTagged => &[Self::TimesTwoTierPeer(1.5)],
            Row::Redis1 => &[Self::NoPeerFaster],
            Row::RoundTrips => &[Self::OneRoundTrip],
            Row::Miss => &[Self::AtMost(3.0)],
            Row::MissWait => &[],
            Row::Batch => &[Self::AtMostTimes(1.0, Contender::TowerLeveeJoined)],
            Row::JsonSize => &[Self::AtMostTimes(0.5, Contender::TowerHttpCache)],
            Row::RandomSize => &[Self::AtMostTimes(1.2, Contender::TowerHttpCache)],
            Row::Wrk => &[Self::PercentOfFloor(97.0)],
            Row::Bypass => &[Self::AddsUnder(100.0)],
            Row::Allocations => &[Self::NoExtraAllocation],
        }
    }

    pub(crate) fn describe(self) -> String {
        match self {
            Self::TimesTwoTierPeer(times) => format!("{times}x the fastest two-tier peer"),
            Self::NoPeerFaster => "no peer faster".into(),
            Self::OneRoundTrip => "one".into(),
            Self::AtMost(limit) => format!("at most {limit}"),
            Self::AtMostTimes(times, other) => format!("at most {times}x {other}"),
            Self::PercentOfFloor(percent) => format!("{percent}% of the static handler"),
            Self::AddsUnder(time) => format!("under {time} ns added"),
            Self::NoExtraAllocation => "none beyond the floor's".into(),
        }
    }

    /// Returns `None` if a contender that the target speaks of was not measured.
    pub(crate) fn judge(self, row: Row, figures: &Figures) -> Option<Verdict> {
        let ours = *figures.get(&Contender::TowerLevee)?;
        let floor = figures.get(&Contender::Floor).copied();
        let cost = |figure: f64| match row {
            Row::Redis64 | Row::RedisTagged | Row::Wrk => figure.recip(),
            _ => figure,
        };
        let fastest = |among: fn(Contender) -> bool| {
            let peers = figures.iter().filter(|(who, _)| among(**who));
            let costs = peers.map(|(&who, &figure)| (who, cost(figure)));
            costs.min_by(|a, b| a.1.total_cmp(&b.1))
        };
        let outruns = |among, times| {
            let (peer, theirs) = fastest(among)?;
            let ratio = theirs / cost(ours);
            Some((format!("{ratio:.2}x {peer}"), ratio >= times))
        };

        let (measured, met) = match self {
            Self::TimesTwoTierPeer(times) => outruns(Contender::is_two_tier_peer, times)?,
            Self::NoPeerFaster => outruns(Contender::is_peer, 1.0)?,
            Self::AtMost(limit) => (format!("{ours:.0}"), ours <= limit),
            Self::AtMostTimes(times, other) => {
                return Verdict::at_most(times, figures, |who| who == other);
            }
            // Heartbeats, and the asking for Redis's counters, add a few reads to a thousand.
            Self::OneRoundTrip => (format!("{ours:.2}"), ours < 1.05),
            Self::PercentOfFloor(percent) => {
                let share = 100.0 * ours / floor?;
                (format!("{share:.1}%"), share >= percent)
            }
            Self::AddsUnder(time) => {
                let added = ours - floor?;
                (format!("{added:+.0} ns"), added < time)
            }
            // Judged as printed, to two decimals.
            Self::NoExtraAllocation => {
                let extra = ours - floor?;
                (format!("{extra:+.2}"), extra < 0.005)
            }
        };
        Some(Verdict { measured, met })
    }
}
