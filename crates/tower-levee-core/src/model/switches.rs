//! Which layers an operator has turned off.

use std::collections::BTreeMap;

/// Past this many, the switch that was set longest ago is forgotten.
pub(crate) const MOST_SWITCHES: usize = 256;

/// The last setting of each switch. Redis and every instance have a copy, and of two settings of one
/// switch the later holds. So copies can be merged in any order, and any copy can restore a lost one.
///
/// The key is a layer's name, or `None` for the whole cache. The value is twice the microsecond of the
/// change on the fleet's clock, plus one if it is off.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Switches(BTreeMap<Option<String>, u64>);

impl Switches {
    /// Whether that layer is off, by its own switch or by that of the whole cache.
    pub(crate) fn is_off(&self, layer: &str) -> bool {
        self.off().any(|name| name.is_none_or(|name| name == layer))
    }

    pub(crate) fn off(&self) -> impl Iterator<Item = Option<&str>> {
        self.settings().filter(|(_, setting)| setting % 2 == 1).map(|(name, _)| name)
    }

    pub(crate) fn settings(&self) -> impl Iterator<Item = (Option<&str>, u64)> {
        self.0.iter().map(|(name, &setting)| (name.as_deref(), setting))
    }

    /// The settings that turn `layer` off or on at `micros`, and that outrank all of these. Turning the
    /// whole cache on does so for every layer.
    pub(crate) fn change(&self, layer: Option<&str>, is_off: bool, micros: u64) -> Self {
        let latest = self.0.values().max().map_or(0, |setting| setting / 2);
        let setting = 2 * micros.max(latest + 1) + u64::from(is_off);
        let others = self.off().filter(|_| layer.is_none() && !is_off);
        others.chain([layer]).map(|name| (name.map(str::to_owned), setting)).collect()
    }

    /// Whether merging `other` would add nothing.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|(name, setting)| self.0.get(name) >= Some(setting))
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (name, &theirs) in &other.0 {
            let ours = self.0.entry(name.clone()).or_default();
            *ours = theirs.max(*ours);
        }
        while self.0.len() > MOST_SWITCHES {
            let oldest = self.0.iter().min_by_key(|(_, setting)| **setting);
            let oldest = oldest.and_then(|(name, _)| name.clone());
            self.0.remove(&oldest);
        }
    }
}

impl FromIterator<(Option<String>, u64)> for Switches {
    /// Leaves out what Redis could not hold exactly, and so can only be corrupt.
    fn from_iter<I: IntoIterator<Item = (Option<String>, u64)>>(settings: I) -> Self {
        let is_exact = |(_, setting): &(_, u64)| *setting < 1 << f64::MANTISSA_DIGITS;
        Self(settings.into_iter().filter(is_exact).take(MOST_SWITCHES).collect())
    }
}
