//! Numbers as header values. A small one is static, which saves an allocation, and saves each hit
//! the two atomic operations of a reference count.

use std::sync::LazyLock;

use http::HeaderValue;

/// The numbers below this have static values.
const SMALL: usize = 10_000;

#[inline]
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
    fn a_static_value_has_the_same_digits() {
        assert_eq!([0, 7, 9_999, 10_000].map(decimal), ["0", "7", "9999", "10000"]);
    }
}
