//! The requests to replay.

use std::collections::HashMap;
use std::fs::File;
use std::hash::Hash;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::{Distribution, Zipf};

const ZIPF_KEYS: f64 = 100_000.0;

/// The first `limit` requests of a trace, or as many from Zipf with s = 1. Keys are numbered from 0
/// in the order of their first requests, so that any text makes a valid path.
pub(super) fn read(trace: Option<&Path>, limit: usize) -> Result<Vec<usize>> {
    let Some(path) = trace else {
        let ranks = Zipf::new(ZIPF_KEYS, 1.0)?.sample_iter(SmallRng::seed_from_u64(0));
        return Ok(numbered(ranks.take(limit).map(|rank| rank as u64)));
    };
    let lines = lines(path, limit).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!lines.is_empty(), "the trace has no keys");
    ensure!(!lines.iter().any(|line| line.contains(&0)), "the trace is not text; unpack it first");
    Ok(numbered(lines))
}

fn lines(path: &Path, limit: usize) -> io::Result<Vec<Vec<u8>>> {
    let input: Box<dyn BufRead> = if path == Path::new("-") {
        Box::new(io::stdin().lock())
    } else {
        Box::new(BufReader::new(File::open(path)?))
    };
    let lines = input.split(b'\n').map(|line| Ok(line?.trim_ascii().to_vec()));
    lines.filter(|line| !line.as_ref().is_ok_and(Vec::is_empty)).take(limit).collect()
}

fn numbered<K: Hash + Eq>(keys: impl IntoIterator<Item = K>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    };
    keys.into_iter().map(number).collect()
}
