//! Requests that carry a cookie, and so go to the inner service.

use std::time::Instant;

use anyhow::Result;

use super::{Bench, Figures};
use crate::contenders::Way;
use crate::workload::{BODY_LEN, Origin};

/// The figure of interest is a small difference, which takes many rounds to settle.
const ROUNDS: usize = 1001;
const KEYS: [usize; 1000] = [0; 1000];

/// The time of one request, the inner service's included.
pub(super) fn nanoseconds(bench: &Bench) -> Result<Figures> {
    let prepare = |who| {
        let instance = bench.filled(who, Way::Bypass, &Origin::stamped(1, BODY_LEN))?;
        bench.runtime.block_on(instance.verify([0]))?;
        Ok(instance)
    };
    bench.take_turns(Way::Bypass, ROUNDS, prepare, |instance| {
        instance.origin.expect_calls(KEYS.len(), || {
            let start = Instant::now();
            bench.runtime.block_on(instance.fetch(&KEYS))?;
            Ok(start.elapsed().as_nanos() as f64 / KEYS.len() as f64)
        })
    })
}
