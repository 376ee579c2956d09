//! The layers of an instance: the meter of each, and the switches that turn them off.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{MOST_LAYERS, Meter, Vocabulary};
use crate::model::Switches;

#[derive(Default)]
pub(crate) struct Layers(Mutex<State>);

#[derive(Default)]
struct State {
    meters: Vec<Arc<Meter>>,
    /// Requests do not read these, but the flag that [`State::set_switch`] gives their meter.
    switches: Switches,
    is_kept_off: bool,
}

impl Layers {
    /// The meter of the layers with this name and these reasons for not caching.
    pub fn meter(&self, name: &str, reasons: &'static [&'static str]) -> Arc<Meter> {
        let mut state = self.0.lock();
        let find = |name: &str| {
            state.meters.iter().find(|meter| meter.name() == name && meter.reasons() == reasons)
        };
        let has_room = state.meters.len() < MOST_LAYERS;
        let name = if has_room || find(name).is_some() { name } else { "other" };
        find(name).cloned().unwrap_or_else(|| {
            let meter = Arc::new(Meter::new(name, reasons));
            state.set_switch(&meter);
            state.meters.push(meter.clone());
            meter
        })
    }

    pub fn meters(&self) -> Vec<Arc<Meter>> {
        self.0.lock().meters.clone()
    }

    /// The names of the layers that exist now. A layer that is renamed leaves an unused meter behind,
    /// and an operator must not be led to think that turning that one off does anything.
    pub fn names(&self) -> Vec<String> {
        let state = self.0.lock();
        let held = state.meters.iter().filter(|meter| Arc::strong_count(meter) > 1);
        held.map(|meter| meter.name().to_owned()).collect()
    }

    /// One vocabulary for each kind of layer. Layers of one kind have the same reasons.
    pub fn vocabularies(&self) -> Vec<&'static dyn Vocabulary> {
        let state = self.0.lock();
        let kinds = state.meters.iter().filter_map(|it| Some((it.reasons(), it.vocabulary()?)));
        BTreeMap::from_iter(kinds).into_values().collect()
    }

    pub fn switches(&self) -> Switches {
        self.0.lock().switches.clone()
    }

    /// Takes in those settings that are later than its own, and turns the layers off or on.
    pub fn follow_switches(&self, settings: &Switches) {
        let mut state = self.0.lock();
        if !state.switches.covers(settings) {
            state.switches.merge(settings);
            state.meters.iter().for_each(|meter| state.set_switch(meter));
        }
    }

    /// Keeps every later layer off, whatever the switches say.
    pub fn keep_off(&self) {
        self.0.lock().is_kept_off = true;
    }

    /// A second has passed.
    pub fn tick(&self) {
        self.0.lock().meters.iter().for_each(|meter| meter.tick());
    }
}

impl State {
    fn set_switch(&self, meter: &Meter) {
        meter.set_off(self.is_kept_off || self.switches.is_off(meter.name()));
    }
}
