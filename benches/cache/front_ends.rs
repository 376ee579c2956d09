//! Each front end at each size, beside a bare moka cache.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use levee_benches::{FrontEnd, Grpc, Http, TypedService, Values};

use crate::rig::{MISSES, REDIS_HITS, Rig, connect, run};

const SIZES: [(&str, usize); 3] = [("100B", 100), ("10KiB", 10 << 10), ("1MiB", 1 << 20)];

pub fn all(rig: &mut Rig<'_>) {
    for (label, size) in SIZES {
        moka(rig, label, size);
        ways::<Values>(rig, label, size);
        ways::<TypedService>(rig, label, size);
        ways::<Http>(rig, label, size);
        ways::<Grpc>(rig, label, size);
    }
}

fn moka(rig: &mut Rig<'_>, label: &str, size: usize) {
    let (cache, key) = (moka::sync::Cache::new(10_000), Values::key(0));
    cache.insert(key.clone(), Arc::new("x".repeat(size)));
    rig.criterion.bench_function(&format!("moka/memory-hit/{label}"), |bencher| {
        bencher.iter(|| assert_eq!(cache.get(black_box(&key)).unwrap().len(), size));
    });
}

fn ways<F: FrontEnd>(rig: &mut Rig<'_>, label: &str, size: usize) {
    let name = |way| format!("{}/{way}/{label}", F::NAME);
    memory_hit::<F>(rig, &name("memory-hit"), size);
    redis_hit::<F>(rig, &name("redis-hit"), size);
    miss::<F>(rig, &name("miss"), size);
}

pub fn memory_hit<F: FrontEnd>(rig: &mut Rig<'_>, name: &str, size: usize) {
    let cache = rig.instance();
    let (mut front, key) = (F::new(&cache, size), F::key(0));
    rig.time_hit(name, &cache, async || assert_eq!(front.ask(black_box(&key)).await, size));
}

/// An instance reads each key once and is then replaced, so its memory never has a copy.
fn redis_hit<F: FrontEnd>(rig: &mut Rig<'_>, name: &str, size: usize) {
    let keys: Vec<_> = (0..((16 << 20) / size as u64).min(512)).map(F::key).collect();
    let (fleet, mut filled) = (rig.fleet(), false);
    rig.time_runs(name, async |mut times| {
        if !std::mem::replace(&mut filled, true) {
            let writer = connect(fleet.clone()).await;
            let mut front = F::new(&writer, size);
            for key in &keys {
                front.ask(key).await;
            }
            writer.settle().await;
        }
        let mut took = Duration::ZERO;
        while times > 0 {
            let (reader, batch) = (connect(fleet.clone()).await, times.min(keys.len() as u64));
            let (mut front, mut keys) = (F::new(&reader, size), keys.iter());
            let mut request = async || assert_eq!(front.ask(keys.next().unwrap()).await, size);
            took += run(&reader, REDIS_HITS, batch, &mut request).await;
            times -= batch;
        }
        took
    });
}

/// The whole miss: the read, the lease, the load, and the store that follows the answer.
fn miss<F: FrontEnd>(rig: &mut Rig<'_>, name: &str, size: usize) {
    let cache = rig.instance();
    let (mut front, mut keys) = (F::new(&cache, size), (0..).map(F::key));
    rig.time(name, &cache, MISSES, async || {
        assert_eq!(front.ask(&keys.next().unwrap()).await, size);
        cache.settle().await;
    });
}
