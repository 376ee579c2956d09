//! A single byte range (RFC 9110, section 14).

use std::ops::Range;

use super::field::{number, parameter, split};

/// What a `Range` header selects of a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Selection {
    /// The header is malformed, has another unit or has several ranges.
    Whole,
    Part(Range<usize>),
    Unsatisfiable,
}

pub(crate) fn select(header: &[u8], len: usize) -> Selection {
    match parse(header, len).filter(|_| len > 0) {
        None => Selection::Whole,
        Some(range) if range.is_empty() => Selection::Unsatisfiable,
        Some(range) => Selection::Part(range),
    }
}

/// Any other unit, such as `items`, is the origin's own, and may select anything.
pub(crate) fn is_in_bytes(header: &[u8]) -> bool {
    parameter(header).0.eq_ignore_ascii_case(b"bytes")
}

/// The bytes that a `Content-Range` names, and the length of the whole if it gives one.
pub(crate) fn parse_content_range(header: &[u8]) -> Option<(Range<u64>, Option<u64>)> {
    let (unit, rest) = str::from_utf8(header).ok()?.trim().split_once(' ')?;
    let (range, length) = rest.split_once('/').filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
    let (first, last) = range.split_once('-')?;
    let offset = |digits: &str| number(digits.trim().as_bytes());
    Some((offset(first)?..offset(last)?.checked_add(1)?, offset(length)))
}

fn parse(header: &[u8], len: usize) -> Option<Range<usize>> {
    let mut ranges = split(parameter(header).1.filter(|_| is_in_bytes(header))?, b',');
    let (Some(range), None) = (ranges.next(), ranges.next()) else { return None };
    let dash = range.iter().position(|&byte| byte == b'-')?;
    let offset =
        |digits: &[u8]| number(digits).map(|offset| usize::try_from(offset).unwrap_or(usize::MAX));
    match (range[..dash].trim_ascii(), range[dash + 1..].trim_ascii()) {
        ([], suffix) => Some(len.saturating_sub(offset(suffix)?)..len),
        (first, []) => Some(offset(first)?..len),
        (first, last) => {
            let first = offset(first)?;
            let last = offset(last)?;
            (first <= last).then(|| first..len.min(last.saturating_add(1)))
        }
    }
}
