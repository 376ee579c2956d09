//! Lists of names of headers, cookies or query parameters.

/// Names, of which one that ends in `*` stands for all that begin with the rest.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Patterns(Vec<String>);

impl Patterns {
    /// Adds the argument of the builder method `method`, and panics if it could match no name.
    #[track_caller]
    pub fn add(&mut self, method: &str, pattern: &str, separators: &[char]) {
        let stem = pattern.strip_suffix('*').unwrap_or(pattern);
        assert!(!stem.contains('*'), "`{method}`: {pattern:?} may have a `*` only at its end");
        let is_one_name = !pattern.is_empty() && !pattern.contains(separators);
        assert!(is_one_name, "`{method}`: {pattern:?} is not one name");
        self.0.push(pattern.to_owned());
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn matches(&self, name: &[u8]) -> bool {
        self.0.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix.as_bytes()),
            None => name == pattern.as_bytes(),
        })
    }

    /// Whether `name` is listed in full, and not just through a `*`.
    pub fn spells_out(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern == name)
    }

    /// Whether a pattern with a `*` matches `name`.
    pub fn matches_by_prefix(&self, name: &str) -> bool {
        self.iter().filter_map(|pattern| pattern.strip_suffix('*')).any(|it| name.starts_with(it))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// One of these patterns that matches nothing beyond what `other` does.
    pub fn covered_by(&self, other: &Self) -> Option<&str> {
        self.iter().find(|pattern| other.matches(pattern.as_bytes()))
    }
}
