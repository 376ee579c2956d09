//! Prints the allocations that one memory hit makes on its caller's thread.

use anyhow::Result;
use clap::Parser;
use levee_peers::{Bench, Contender};
use tokio::runtime::Runtime;

#[derive(Parser)]
struct Args {
    contender: Contender,
    redis_url: String,
}

fn main() -> Result<()> {
    let Args { contender, redis_url } = Args::parse();
    let bench = Bench::new(Runtime::new()?, redis_url, vec![contender], None);
    let count = |hits: &mut dyn FnMut()| allocation_counter::measure(hits).count_total;
    println!("{}", bench.allocations(contender, count)?);
    Ok(())
}
