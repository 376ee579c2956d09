//! Allocations, counted in a process of their own so that counting slows no timed row.

use std::env;
use std::process::Command;

use anyhow::Result;

use super::{Bench, Figures};
use crate::contenders::{Contender, Way};
use crate::program;
use crate::server::Server;
use crate::workload::{BODY_LEN, Origin};

const HITS: usize = 10_000;

pub(super) fn per_hit(bench: &Bench) -> Result<Figures> {
    let counter = env::current_exe()?.with_file_name("allocations");
    bench.take_turns(Way::Memory, 1, Ok, |who| {
        // hitbox would find the last round's entry in Redis, and never take it into memory.
        Server::connect(&bench.url)?.clear()?;
        let mut command = Command::new(&counter);
        command.args([&who.to_string(), &bench.url]);
        Ok(program::last_line(&mut command)?.parse()?)
    })
}

impl Bench {
    /// The mean allocations of a memory hit. `count` runs its argument and counts what it allocates.
    pub fn allocations(&self, who: Contender, count: fn(&mut dyn FnMut()) -> u64) -> Result<f64> {
        let instance = self.filled(who, Way::Memory, &Origin::stamped(1, BODY_LEN))?;
        let keys = vec![0; HITS];
        let hits = || self.runtime.block_on(instance.fetch(&keys));
        instance.origin.expect_calls(0, || {
            // The first hits set up what later ones reuse.
            hits()?;
            let mut outcome = Ok(());
            let allocations = count(&mut || outcome = hits());
            outcome.map(|()| allocations as f64 / HITS as f64)
        })
    }
}
