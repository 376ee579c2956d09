//! A path or a URL as a person writes it, which need not be one that a parser would accept.

/// Its parts as they are spelled. Any fragment is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrittenUrl<'a> {
    /// Whether it begins with one.
    pub has_scheme: bool,
    /// Empty if the text begins with its path.
    pub host: &'a str,
    /// `None` if nothing follows the host.
    pub path: Option<&'a str>,
    /// Without its `?`.
    pub query: Option<&'a str>,
}

impl<'a> WrittenUrl<'a> {
    /// Spaces around `text` do not count.
    pub fn split(text: &'a str) -> Self {
        let text = text.split('#').next().unwrap_or_default().trim();
        let (text, query) = text.split_once('?').map_or((text, None), |(a, b)| (a.trim(), Some(b)));
        let after_scheme = text.split_once("://").filter(|(scheme, _)| !scheme.contains('/'));
        let rest = after_scheme.map_or(text, |(_, rest)| rest);
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Self {
            has_scheme: after_scheme.is_some(),
            host,
            path: Some(path).filter(|it| !it.is_empty()),
            query,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_may_be_missing() {
        let parts = |text| {
            let WrittenUrl { has_scheme, host, path, query } = WrittenUrl::split(text);
            (has_scheme, host, path, query)
        };
        assert_eq!(parts(" https://a:1/b?c=d#e "), (true, "a:1", Some("/b"), Some("c=d")));
        assert_eq!(parts("a.example#b?c"), (false, "a.example", None, None));
        assert_eq!(parts("/to/https://a?"), (false, "", Some("/to/https://a"), Some("")));
    }
}
