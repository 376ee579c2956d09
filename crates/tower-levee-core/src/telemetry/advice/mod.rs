//! Finds the headers, cookies and parameters that cost loads without changing responses.
//!
//! A layer describes each load as a [`Sample`]. `pages.rs` compares it with the last few loads of its
//! page, `evidence.rs` adds up what those comparisons show for the layer, and `report.rs` has the
//! [`Advice`] that comes of it. Values and responses are kept only as fingerprints.

mod evidence;
mod input_set;
mod pages;
mod report;
mod sample;

use parking_lot::Mutex;

use self::evidence::{Evidence, News};
pub(crate) use self::pages::Circumstances;
use self::pages::Pages;
pub use self::report::{Advice, Input, InputKind};
pub use self::sample::{
    BuilderCall, Fingerprint, IfIgnored, KeyedInput, Sample, Sampler, WriteCall,
};
use super::{Event, MOST_LAYERS, Meter, contain_panic};

#[derive(Default)]
pub(crate) struct Adviser(Mutex<State>);

#[derive(Default)]
struct State {
    pages: Pages,
    /// A builder call applies to all the routes of its layer, so they share their evidence. So do
    /// layers with the same name and options, which advice could not tell apart.
    layers: Vec<Evidence>,
}

impl Adviser {
    /// Takes in a load that has ended, and logs the advice that this gives or withdraws.
    pub fn record(
        &self,
        meter: &Meter,
        sampler: &dyn Sampler,
        sample: &Sample<'_>,
        load: &Circumstances<'_>,
    ) {
        let layer = Fingerprint::default().and(meter.name()).and_print(sample.options);
        let mut state = self.0.lock();
        let State { pages, layers } = &mut *state;

        let page = pages.get(layer.and_print(sample.page));
        if page.follows_another_key(load.key) && !load.is_refresh {
            meter.count(Event::SplitLoad);
        }
        if layers.len() < MOST_LAYERS && layers.iter().all(|known| known.id() != layer) {
            layers.push(Evidence::new(layer, meter.name(), sampler.call_writer()));
        }
        let Some(evidence) = layers.iter_mut().find(|known| known.id() == layer) else { return };
        page.compare(sample, load, evidence);
        let news = evidence.take_news();
        drop(state);
        contain_panic(|| news.iter().for_each(log));
    }

    /// What saves the most loads comes first.
    pub fn advice(&self) -> Vec<Advice> {
        let mut advice: Vec<_> = self.0.lock().layers.iter().flat_map(Evidence::advice).collect();
        advice.sort_by_key(|advice| std::cmp::Reverse(advice.loads_saved()));
        advice
    }
}

fn log(news: &News) {
    match news {
        News::Given(advice) => tracing::info!("{advice}"),
        News::Withdrawn { layer, input } => tracing::warn!(
            "layer {layer:?}: keep the {input} in the key after all, since responses may depend on it"
        ),
    }
}
