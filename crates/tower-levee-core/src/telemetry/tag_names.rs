//! The text of the tags that this instance's loads have named lately. An entry has only their digests.

use std::collections::BTreeMap;

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::model::{MAX_TAG_LEN, Tag, allocation};

/// Each of two generations takes about this many bytes.
const GENERATION: usize = 512 << 10;

#[derive(Default)]
pub(crate) struct TagNames(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    young: HashSet<Box<str>>,
    young_bytes: usize,
    old: HashSet<Box<str>>,
}

impl TagNames {
    pub fn note<'a>(&self, names: impl Iterator<Item = &'a str>) {
        let mut names = names.map(str::trim).filter(|name| name.len() <= MAX_TAG_LEN).peekable();
        if names.peek().is_none() {
            return;
        }
        let Generations { young, young_bytes, old } = &mut *self.0.lock();
        for name in names {
            if *young_bytes >= GENERATION {
                (*old, *young_bytes) = (std::mem::take(young), 0);
            }
            if !young.contains(name) {
                *young_bytes += allocation(name.len()) + 2 * size_of::<Box<str>>();
                young.insert(old.take(name).unwrap_or_else(|| name.into()));
            }
        }
    }

    /// The digests are made only now, so that no load pays for them.
    pub fn by_digest(&self) -> BTreeMap<Tag, String> {
        let names: Vec<_> = {
            let Generations { young, old, .. } = &*self.0.lock();
            young.union(old).cloned().collect()
        };
        let with_digest = |form: &str| (Tag::named(form), form.to_owned());
        names.iter().flat_map(|name| Tag::map_forms(name, with_digest)).collect()
    }
}
