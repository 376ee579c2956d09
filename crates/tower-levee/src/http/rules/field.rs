//! The pieces that header values are made of.

use std::time::SystemTime;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

/// The members of a list in one line, trimmed and without empty ones. A separator between double
/// quotes does not split.
pub(crate) fn split(line: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    let mut escaped = false;
    let splits = move |&byte: &u8| {
        let literal = std::mem::replace(&mut escaped, false);
        escaped = quoted && !literal && byte == b'\\';
        quoted ^= !literal && byte == b'"';
        !quoted && byte == separator
    };
    line.split(splits).map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// Like [`split`], for a header in which quotes protect nothing.
pub(crate) fn pieces(line: &HeaderValue, separator: u8) -> impl Iterator<Item = &[u8]> {
    let pieces = line.as_bytes().split(move |&byte| byte == separator);
    pieces.map(<[u8]>::trim_ascii).filter(|piece| !piece.is_empty())
}

/// Each `name=value` in a line of `Cookie`. A server splits at every semicolon, quoted or not.
pub(crate) fn cookies(line: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    pieces(line, b';')
}

/// The members of a comma-separated header, over all its lines.
pub(crate) fn members<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers.get_all(name).into_iter().flat_map(|line| split(line.as_bytes(), b','))
}

/// All lines of a header as one, or `None` if it has none.
pub(crate) fn joined(headers: &HeaderMap, name: &HeaderName) -> Option<Vec<u8>> {
    let lines: Vec<_> =
        headers.get_all(name).iter().map(|line| line.as_bytes().trim_ascii()).collect();
    (!lines.is_empty()).then(|| lines.join(&b", "[..]))
}

/// `name=value` or `name`, trimmed, and without any quotes around the value.
pub(crate) fn parameter(member: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut sides = member.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
    let name = sides.next().unwrap_or_default();
    let value = sides.next().map(|value| match value {
        [b'"', unquoted @ .., b'"'] => unquoted,
        _ => value,
    });
    (name, value)
}

/// Parses digits and nothing else. A number that is too large saturates.
pub(crate) fn number(digits: &[u8]) -> Option<u64> {
    let push = |number: u64, digit: &u8| {
        Some(number.saturating_mul(10).saturating_add(char::from(*digit).to_digit(10)?.into()))
    };
    digits.iter().try_fold(0, push).filter(|_| !digits.is_empty())
}

/// An HTTP date in any of its three forms, in any letter case.
pub(crate) fn date(value: &HeaderValue) -> Option<SystemTime> {
    let mut in_word = false;
    let capitalize = |letter: char| {
        let first = !std::mem::replace(&mut in_word, letter.is_ascii_alphabetic());
        if first { letter.to_ascii_uppercase() } else { letter.to_ascii_lowercase() }
    };
    let capitalized: String = value.to_str().ok()?.chars().map(capitalize).collect();
    httpdate::parse_http_date(&capitalized.replace("Gmt", "GMT")).ok()
}

/// Whether the first value of a header is `media_type`, with or without parameters.
pub(crate) fn is_media_type(value: Option<&HeaderValue>, media_type: &str) -> bool {
    let value = value.map_or(&[][..], |value| value.as_bytes().trim_ascii_start());
    value.split_at_checked(media_type.len()).is_some_and(|(found, rest)| {
        found.eq_ignore_ascii_case(media_type.as_bytes())
            && matches!(rest.trim_ascii_start(), [] | [b';', ..])
    })
}

/// What follows `application/grpc` in a request's `Content-Type`, if that begins so.
pub(crate) fn grpc_subtype(request: &HeaderMap) -> Option<&[u8]> {
    const GRPC: &[u8] = b"application/grpc";
    let (start, rest) = request.get(CONTENT_TYPE)?.as_bytes().split_at_checked(GRPC.len())?;
    start.eq_ignore_ascii_case(GRPC).then_some(rest)
}
