//! What to ask for, and when. The plan is fixed by a seed and never looks at a response.

use std::{iter, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::{Exp1, Zipf};

use crate::options::Options;

/// The size of the catalogue in `schema.sql`.
const PRODUCTS: u32 = 2_000;
const CATEGORIES: u32 = 50;

/// One request to the shop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Product(u32),
    Category(u32),
    SetPrice { product: u32, cents: u32 },
    Gauge,
}

/// A call, and the time from the start of the run at which it should be sent.
#[derive(Clone, Copy)]
pub struct Planned {
    pub due: Duration,
    pub call: Call,
}

/// Every page of the catalogue.
pub fn pages() -> impl Iterator<Item = Call> {
    let products = (1..=PRODUCTS).map(Call::Product);
    products.chain((1..=CATEGORIES).map(Call::Category))
}

/// Poisson arrivals with Zipf popularity. Writes follow the same popularity as reads, so the
/// hottest entries are invalidated the most.
pub fn plan(options: &Options) -> impl Iterator<Item = Planned> + use<> {
    let zipf = |n: u32| Zipf::new(f64::from(n), 1.0).expect("the catalogue is not empty");
    let (products, categories) = (zipf(PRODUCTS), zipf(CATEGORIES));
    let mean_gap = Duration::from_secs(60) / options.rate;
    let (writes, length) = (options.writes, options.length());
    let mut rng = StdRng::seed_from_u64(1);
    let mut due = Duration::ZERO;
    iter::from_fn(move || {
        due += mean_gap.mul_f64(rng.sample(Exp1));
        let product = rng.sample(products) as u32;
        let call = if rng.random_ratio(writes, 1000) {
            let cents = rng.random_range(100..10_000);
            Call::SetPrice { product, cents }
        } else if rng.random_ratio(1, 10) {
            Call::Category(rng.sample(categories) as u32)
        } else {
            Call::Product(product)
        };
        (due < length).then_some(Planned { due, call })
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn the_plan_keeps_the_rate_the_writes_and_the_skew() {
        let args = ["drill", "--rate=600000", "--seconds=2", "--writes=100"];
        let calls: Vec<_> = plan(&Options::parse_from(args)).map(|p| p.call).collect();
        let count = |wanted: fn(&Call) -> bool| calls.iter().filter(|c| wanted(c)).count();

        assert!((19_400..20_600).contains(&calls.len()));
        assert!((1_800..2_200).contains(&count(|c| matches!(c, Call::SetPrice { .. }))));
        let skew = count(|c| *c == Call::Product(1)) / count(|c| *c == Call::Product(10));
        assert!((7..13).contains(&skew));
    }
}
