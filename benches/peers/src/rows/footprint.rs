//! The memory that an entry takes in Redis, with its name and all that is kept about it.

use anyhow::Result;

use super::{Bench, Figures};
use crate::bodies::Bodies;
use crate::contenders::Way;
use crate::json;
use crate::server::Server;
use crate::workload::{BODY_LEN, Origin};

/// Enough that what a contender keeps only once counts for little.
const ENTRIES: usize = 3000;

pub(super) fn json(bench: &Bench) -> Result<Figures> {
    let documents = json::documents(bench.json.as_deref())?;
    let (count, bytes) = (documents.len(), documents.iter().map(|it| it.len()).sum::<usize>());
    eprintln!("  {count} documents, of {} bytes on average", bytes / count);
    bytes_per_entry(bench, ENTRIES.next_multiple_of(count), &Bodies::Documents(documents.into()))
}

pub(super) fn incompressible(bench: &Bench) -> Result<Figures> {
    bytes_per_entry(bench, ENTRIES, &Bodies::random(ENTRIES, BODY_LEN))
}

fn bytes_per_entry(bench: &Bench, entries: usize, bodies: &Bodies) -> Result<Figures> {
    let mut server = Server::connect(&bench.url)?;
    bench.take_turns(Way::Redis, 1, Ok, |&mut who| {
        let origin = Origin::new(entries, bodies.clone());
        drop(bench.filled(who, Way::Redis, &origin)?);
        // An entry that never reached Redis would take no memory there.
        origin.expect_calls(0, || {
            bench.runtime.block_on(async {
                who.start(Way::Redis, &origin, &bench.url).await?.verify(0..entries).await
            })
        })?;
        Ok(server.weigh_and_clear()? / entries as f64)
    })
}
