//! Header maps that have names and no values yet.
//!
//! A service's responses have few different lists of names. Cloning a map that has the right ones is
//! less work than hashing and inserting each, and allocates no spare room.

use std::sync::OnceLock;

use http::{HeaderMap, HeaderName, HeaderValue};

/// A template is kept for as long as the process runs, so there are few, and none is large.
const CELLS: usize = 256;
const MOST_NAMES: usize = 32;
const LONGEST_NAME: usize = 64;

/// A template may be in any of this many cells.
const WAYS: usize = 4;

static TEMPLATES: [OnceLock<Box<Template>>; CELLS] = [const { OnceLock::new() }; CELLS];

struct Template {
    fingerprint: u64,
    map: HeaderMap,
}

/// The template that was first made for this `fingerprint`, which may be that of other names.
#[inline]
pub(super) fn find<I: Iterator<Item = HeaderName>>(
    fingerprint: u64,
    names: impl Fn() -> I,
) -> Option<&'static HeaderMap> {
    for way in 0..WAYS {
        let cell = &TEMPLATES[(fingerprint as usize).wrapping_add(way) % CELLS];
        let template = cell.get().map(Box::as_ref).or_else(|| make(cell, fingerprint, &names))?;
        if template.fingerprint == fingerprint {
            return Some(&template.map);
        }
    }
    None
}

#[cold]
fn make<I: Iterator<Item = HeaderName>>(
    cell: &'static OnceLock<Box<Template>>,
    fingerprint: u64,
    names: impl Fn() -> I,
) -> Option<&'static Template> {
    let fits = |(index, name): (usize, HeaderName)| {
        index < MOST_NAMES && name.as_str().len() <= LONGEST_NAME
    };
    // A static name has no reference count, which every hit on every thread would write to.
    let blank = |name: HeaderName| {
        (HeaderName::from_static(name.as_str().to_owned().leak()), HeaderValue::from_static(""))
    };
    let template = || Box::new(Template { fingerprint, map: names().map(blank).collect() });
    names().enumerate().all(fits).then(|| &**cell.get_or_init(template))
}
