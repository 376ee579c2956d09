//! `Cache-Control` (RFC 9111, RFC 5861) and `CDN-Cache-Control` (RFC 9213).

use std::time::Duration;

use http::header::{CACHE_CONTROL, PRAGMA};
use http::{HeaderMap, HeaderName};
use sfv::{Dictionary, ListEntry, Parser};

use super::field::{joined, members, number, parameter, split};

const CDN_CACHE_CONTROL: HeaderName = HeaderName::from_static("cdn-cache-control");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Directives {
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    /// Also set by `no-cache="name"`, because the named fields cannot be left out safely.
    pub no_cache: bool,
    /// Also set by `private="name"`.
    pub private: bool,
    pub no_store: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub proxy_revalidate: bool,
    pub must_understand: bool,
}

impl Directives {
    /// Whatever is doubtful is read as the shorter life: a malformed number is zero, and of two
    /// numbers the lower counts.
    pub fn of(headers: &HeaderMap) -> Self {
        Self::read(members(headers, &CACHE_CONTROL))
    }

    /// All that both headers say, well formed or not.
    pub fn of_either(headers: &HeaderMap) -> Self {
        Self::read(members(headers, &CACHE_CONTROL).chain(members(headers, &CDN_CACHE_CONTROL)))
    }

    fn read<'a>(members: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut directives = Self::default();
        // Some senders put a semicolon between directives.
        for member in members.flat_map(|member| split(member, b';')) {
            let member = member.to_ascii_lowercase();
            let (name, value) = parameter(&member);
            directives.add(name, Some(value.and_then(number).unwrap_or(0)));

            // A missing comma or an unclosed quote must not hide a directive that forbids storing.
            let unquoted = if member.ends_with(b"\"") { name } else { &member };
            for word in unquoted.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'-') {
                if matches!(word, b"private" | b"no-store" | b"no-cache") {
                    directives.add(word, None);
                }
            }
        }
        directives
    }

    /// The directives meant for this cache, which then replace `Cache-Control` and `Expires`.
    /// `None` if the header is missing, empty or malformed.
    pub fn targeted(headers: &HeaderMap) -> Option<Self> {
        let value = joined(headers, &CDN_CACHE_CONTROL)?.to_ascii_lowercase();
        let dictionary: Dictionary = Parser::new(&value).parse().ok()?;
        let mut directives = Self::default();
        for (name, entry) in &dictionary {
            let ListEntry::Item(item) = entry else { continue };
            if item.bare_item.as_boolean() != Some(false) {
                let seconds = item.bare_item.as_integer().map(i64::from);
                let seconds = seconds.and_then(|seconds| seconds.try_into().ok());
                directives.add(name.as_str().as_bytes(), seconds)?;
            }
        }
        (!dictionary.is_empty()).then_some(directives)
    }

    /// `None` if the directive needs seconds and has none.
    fn add(&mut self, name: &[u8], seconds: Option<u64>) -> Option<()> {
        let lower = |span: &mut Option<Duration>| {
            *span = Some(Duration::from_secs(seconds?).min(span.unwrap_or(Duration::MAX)));
            Some(())
        };
        match name {
            b"max-age" => lower(&mut self.max_age)?,
            b"s-maxage" => lower(&mut self.s_maxage)?,
            b"stale-while-revalidate" => lower(&mut self.stale_while_revalidate)?,
            b"stale-if-error" => lower(&mut self.stale_if_error)?,
            b"no-cache" => self.no_cache = true,
            b"private" => self.private = true,
            b"no-store" => self.no_store = true,
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"proxy-revalidate" => self.proxy_revalidate = true,
            b"must-understand" => self.must_understand = true,
            _ => {}
        }
        Some(())
    }
}

/// HTTP/1.0's way to say `no-cache`, which counts only without `Cache-Control`.
pub(crate) fn pragma_no_cache(headers: &HeaderMap) -> bool {
    !headers.contains_key(CACHE_CONTROL)
        && members(headers, &PRAGMA).any(|member| member.eq_ignore_ascii_case(b"no-cache"))
}
