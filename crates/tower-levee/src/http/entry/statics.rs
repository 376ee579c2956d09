//! Static copies of common header values. A static value has no reference count, which saves a
//! hit two atomic operations.

use std::sync::LazyLock;

use http::HeaderValue;

use crate::http::CacheStatus;
use crate::http::rules::field::number;

/// The numbers below this have static values.
const SMALL: usize = 10_000;

const COMMON: &[&str] = &[
    "application/json",
    "application/json; charset=utf-8",
    "application/grpc",
    "application/octet-stream",
    "text/html; charset=utf-8",
    "text/plain; charset=utf-8",
    "accept-encoding",
    "Accept-Encoding",
    "gzip",
    "br",
    "zstd",
    "bytes",
    "nosniff",
    "*",
];

/// `value` as a static one, if it is a small number or one of those that most services send.
pub(crate) fn find(value: &[u8]) -> Option<HeaderValue> {
    if value.len() <= 4
        && let Some(number) = number(value)
    {
        return small(number).filter(|digits| digits == value);
    }
    match COMMON.iter().find(|common| common.as_bytes() == value) {
        Some(common) => Some(HeaderValue::from_static(common)),
        None => Some(CacheStatus::MemoryHit.label()).filter(|label| label == value),
    }
}

pub(crate) fn decimal(number: u64) -> HeaderValue {
    small(number).unwrap_or_else(|| number.into())
}

fn small(number: u64) -> Option<HeaderValue> {
    static DIGITS: LazyLock<String> =
        LazyLock::new(|| (0..SMALL).map(|number| format!("{number:4}")).collect());
    let start = usize::try_from(number).ok().filter(|&number| number < SMALL)? * 4;
    Some(HeaderValue::from_static(DIGITS[start..start + 4].trim_ascii_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_static_value_has_the_same_bytes() {
        for value in ["0", "7", "9999", "gzip", "levee; hit; detail=memory"] {
            assert_eq!(find(value.as_bytes()).unwrap(), value);
        }
        for value in ["", "007", "10000", "GZIP"] {
            assert_eq!(find(value.as_bytes()), None);
        }
        assert_eq!([9_999, 10_000].map(decimal), ["9999", "10000"]);
    }
}
