//! What operators are told. Members send these to each other, so a field that is added must have a
//! default, and none may change its name.
//!
//! Their text comes from requests. Escape it before it goes to a terminal or into a page.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What the members of a fleet have answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Survey<T> {
    /// The sum of the answers.
    pub found: T,
    /// How many members answered.
    pub answered: usize,
    /// The ids of those that did not, in hex.
    pub silent: Vec<String>,
}

/// A key in words. It has the names of headers, cookies and query parameters, but not their values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeyInfo {
    /// Tells apart keys that read alike. These are the digits in its entry's name in Redis.
    pub id: String,
    /// The layer, if it is known. An entry of an HTTP or gRPC layer does not say which stored it.
    pub layer: Option<String>,
    /// The host and path, or the text of a typed key.
    pub name: String,
    /// What else went into it, such as `header accept` or `cookie theme`.
    pub inputs: Vec<String>,
}

/// An entry, as [`Cache::inspect`](crate::Cache::inspect) finds it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EntryInfo {
    /// Its key.
    pub key: KeyInfo,
    /// Tells the entries of two loads apart.
    pub load_id: String,
    /// The release that it belongs to.
    pub release: Option<String>,
    /// How many of the instances that were asked have it in memory.
    pub copies_in_memory: usize,
    /// What a copy weighs there, with its bookkeeping.
    pub memory_bytes: Option<u64>,
    /// The size of its value in Redis, before compression. `None` if Redis lacks it or is away.
    pub redis_bytes: Option<u64>,
    /// The time since its load.
    #[serde(with = "millis", rename = "age_ms")]
    pub age: Duration,
    /// How much longer it is fresh. Zero if it is stale.
    #[serde(with = "millis", rename = "fresh_for_ms")]
    pub fresh_for: Duration,
    /// How much longer it is of any use, with its stale and revalidation windows.
    #[serde(with = "millis", rename = "kept_for_ms")]
    pub kept_for: Duration,
    /// How many tags it has, each key that it was made from among them.
    pub tag_count: usize,
    /// Up to 32 of its tags. An entry holds only their digests, so a tag is named only if a load on an
    /// instance that was asked has used it lately.
    pub tags: BTreeSet<String>,
    /// Up to 32 of the keys that it was made from, of those that are in memory.
    pub made_from: BTreeSet<String>,
}

/// The keys of the last one to two minutes, the most frequent first. See
/// [`Cache::top`](crate::Cache::top).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Top {
    /// The keys that answered the most requests.
    pub hottest: Vec<KeyCount>,
    /// The keys that the most requests had to load.
    pub most_missed: Vec<KeyCount>,
}

/// A key and its number of requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeyCount {
    /// The key.
    pub key: KeyInfo,
    /// An estimate, from a sample.
    pub count: u64,
}

/// How often a route was not cached for one reason, in the last one to two minutes. See
/// [`Cache::uncached`](crate::Cache::uncached).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Uncached {
    /// The layer's name.
    pub layer: String,
    /// axum's matched path, a gRPC method, or else the first segment of the path. It is empty for
    /// typed values.
    pub route: String,
    /// The reason, as `Cache-Status` names it.
    pub reason: String,
    /// An estimate, from a sample.
    pub count: u64,
    /// What to do about it.
    pub remedy: String,
}

/// The switches that are off. See [`Cache::turn_off`](crate::Cache::turn_off).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SwitchedOff {
    /// Whether the whole cache is off.
    pub all: bool,
    /// The layers that have been turned off by name.
    pub layers: BTreeSet<String>,
}

/// What a member says of itself. See [`Fleet::members`](crate::Fleet::members).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MemberInfo {
    /// Its [id](crate::Member::id), in hex.
    pub id: String,
    /// Its `HOSTNAME`, if its environment has one.
    pub host: Option<String>,
    /// Its process id.
    pub pid: u32,
    /// Its [`release`](crate::CacheBuilder::release).
    pub release: Option<String>,
    /// Its version of this library.
    pub version: String,
    /// The time since it was built.
    #[serde(with = "millis", rename = "uptime_ms")]
    pub uptime: Duration,
    /// How long its answer took. A purge waits about as long for it.
    #[serde(with = "millis", rename = "lag_ms")]
    pub lag: Duration,
    /// How many announced purges it had yet to apply.
    pub purges_behind: u64,
    /// The [`cause`](crate::Health::cause) of its ill health.
    pub trouble: Option<String>,
    /// What to do about that.
    pub remedy: Option<String>,
    /// What it has turned off.
    pub off: SwitchedOff,
    /// Its entries in memory.
    pub memory_entries: u64,
    /// Their weight.
    pub memory_bytes: u64,
    /// The requests of each of its layers since it was built.
    pub layers: BTreeMap<String, RequestCounts>,
    /// See [`Stats::unlisted_headers`](crate::Stats::unlisted_headers).
    pub unlisted_headers: BTreeMap<String, u64>,
    /// Its [`advice`](crate::Cache::advice).
    pub advice: Vec<AdviceInfo>,
}

/// An [`Advice`](crate::Advice), as a member sends it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AdviceInfo {
    /// The layer's name.
    pub layer: String,
    /// Some of the routes that made the loads.
    pub routes: BTreeSet<String>,
    /// What the loads differed in, such as `header x-edge`.
    pub inputs: Vec<String>,
    /// The builder call that would have saved them.
    pub call: String,
    /// The builder methods whose present calls must make way for that one.
    pub replaces: Vec<String>,
    /// An estimate of how many loads.
    pub loads_saved: u64,
}

/// A layer's requests, in short. [`LayerStats`](crate::LayerStats) has them in full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RequestCounts {
    /// All of them.
    pub requests: u64,
    /// Those answered with an entry, whether fresh, stale or loaded by another request.
    pub hits: u64,
    /// Those answered by their own load.
    pub misses: u64,
    /// Those that went past the cache.
    pub bypassed: u64,
    /// See [`LayerStats::split_loads`](crate::LayerStats::split_loads).
    pub split_loads: u64,
}

impl std::ops::AddAssign for RequestCounts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.hits += other.hits;
        self.misses += other.misses;
        self.bypassed += other.bypassed;
        self.split_loads += other.split_loads;
    }
}

mod millis {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(time.as_millis().try_into().unwrap_or(u64::MAX))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        u64::deserialize(deserializer).map(Duration::from_millis)
    }
}
