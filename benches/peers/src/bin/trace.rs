//! Prints the comparison on a trace as Markdown.

use anyhow::Result;
use clap::Parser;
use levee_peers::trace;

fn main() -> Result<()> {
    trace::run(trace::Options::parse())
}
