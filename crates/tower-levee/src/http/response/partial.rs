//! The origin's answer to a range that missed, and what it shows of the whole response.
//!
//! A range goes to the origin as it is, since the body may be too large to store. The answer says
//! how large it is.

use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE};
use http::response::Parts;

use crate::http::rules::range::parse_content_range;

/// What a 206 holds.
pub(crate) enum Portion {
    /// All of a body that can be stored.
    Whole,
    /// Part of such a body.
    Part,
    /// Part of a body that is over the entry limit, or of unknown length.
    OfTooLarge,
}

/// The portion, and the head that the whole response would have. `None` unless it is a 206 with
/// one range.
pub(crate) fn portion_of(head: &Parts, limit: usize) -> Option<(Portion, Parts)> {
    let line =
        head.headers.get(CONTENT_RANGE).filter(|_| head.status == StatusCode::PARTIAL_CONTENT)?;
    let (range, length) = parse_content_range(line.as_bytes())?;
    let mut whole = head.clone();
    whole.status = StatusCode::OK;
    whole.headers.remove(CONTENT_RANGE);
    let Some(length) = length.filter(|&length| length <= limit as u64) else {
        return Some((Portion::OfTooLarge, whole));
    };
    whole.headers.insert(CONTENT_LENGTH, length.into());
    Some((if range == (0..length) { Portion::Whole } else { Portion::Part }, whole))
}
