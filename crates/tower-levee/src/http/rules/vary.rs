//! Which requests a stored response suits (RFC 9111, section 4.1).

use http::header::{
    ACCEPT, ACCEPT_CHARSET, ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONTENT_ENCODING, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue};
use sha2::{Digest, Sha256};
use smallvec::SmallVec;
use tower_levee_core::front_end::{KeyBuf, allocation};

use super::encoding::Codings;
use super::field::{joined, members};
use super::names::{HeaderKind, kind_of};
use super::reason::Reason;

/// Each request header that a response varies on, with the form that it had in the response's own
/// request: empty if it was missing, else `=` and its normal form, or `#` and the digest of that.
pub(crate) type Selectors = SmallVec<[(HeaderName, HeaderValue); 1]>;

/// Leaves out the headers for which `is_settled` is true: the key tells those apart, or no load
/// sees them.
pub(crate) fn selectors(
    response: &HeaderMap,
    request: &HeaderMap,
    is_settled: impl Fn(&HeaderName) -> bool,
) -> Result<Selectors, Reason> {
    let implied =
        response.contains_key(CONTENT_ENCODING).then_some(ACCEPT_ENCODING.as_str().as_bytes());
    let mut selectors = Selectors::new();
    for member in members(response, &VARY).chain(implied) {
        // Neither `*` nor a malformed name can be matched. Nor can a range or a condition, because
        // a load is sent without those.
        let name = HeaderName::from_bytes(member)
            .ok()
            .filter(|name| name != "*" && kind_of(name) != HeaderKind::Narrowing)
            .ok_or(Reason::VaryStar)?;
        if !is_settled(&name) {
            let form =
                HeaderValue::from_bytes(&form(request, &name)).map_err(|_| Reason::VaryStar)?;
            selectors.push((name, form));
        }
    }
    selectors.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
    selectors.dedup();
    Ok(selectors)
}

/// A stored response's selectors, ready for matching.
#[derive(Debug)]
pub(crate) struct Variant {
    selectors: Selectors,
    /// The response's coding, unless it has an unknown one or several.
    coding: Option<Codings>,
    /// What its own request accepted.
    offered: Codings,
}

impl Variant {
    pub fn new(selectors: Selectors, response: &HeaderMap) -> Self {
        let selector = selectors.iter().find(|(name, _)| name == ACCEPT_ENCODING);
        let coding = selector.and_then(|_| match joined(response, &CONTENT_ENCODING) {
            Some(coding) => Codings::named(&coding),
            None => Some(Codings::IDENTITY),
        });
        let offered = Codings::accepted(selector.and_then(|(_, form)| form.as_bytes().get(1..)));
        Self { selectors, coding, offered }
    }

    /// About what it holds outside itself, in bytes.
    pub fn size(&self) -> usize {
        let forms = self.selectors.iter().map(|(_, form)| allocation(form.len()));
        let spilled = if self.selectors.spilled() { self.selectors.capacity() } else { 0 };
        allocation(spilled * size_of::<(HeaderName, HeaderValue)>()) + forms.sum::<usize>()
    }

    #[inline]
    pub fn suits(&self, request: &HeaderMap) -> bool {
        self.selectors
            .iter()
            .all(|(name, expected)| self.matches(request, name, expected.as_bytes()))
    }

    fn matches(&self, request: &HeaderMap, name: &HeaderName, expected: &[u8]) -> bool {
        let mut lines = request.get_all(name).iter();
        match (lines.next(), lines.next(), expected) {
            (None, _, []) => return true,
            (Some(line), None, [b'=', normal @ ..]) if line == normal => return true,
            _ => {}
        }
        if name == ACCEPT_ENCODING
            && let Some(coding) = self.coding
        {
            // A compressed body suits every client that can decode it. An uncompressed one suits
            // a client only if the origin was already offered each coding that the client accepts.
            let accepted = accepted(request);
            if accepted.contains(coding)
                && (coding != Codings::IDENTITY || self.offered.contains(accepted))
            {
                return true;
            }
        }
        form(request, name) == expected
    }

    /// Extends a key to that of the variant for a request which this one does not suit.
    pub fn extend_key(&self, key: &mut KeyBuf, request: &HeaderMap) {
        key.mark(b'V');
        // This entry is uncompressed because its client accepted no gzip. Send all the clients
        // that do to one key, so that they share a compressed body however they spell the header.
        if self.selectors.len() == 1
            && self.coding == Some(Codings::IDENTITY)
            && !self.offered.contains(Codings::GZIP)
            && accepted(request).contains(Codings::GZIP)
        {
            return key.mark(b'z');
        }
        for (name, _) in &self.selectors {
            key.mark(b'h');
            key.field(name.as_str().as_bytes());
            key.field(&form(request, name));
        }
    }
}

fn accepted(request: &HeaderMap) -> Codings {
    Codings::accepted(request.get_all(ACCEPT_ENCODING).iter().map(HeaderValue::as_bytes))
}

/// A header's lines as one list with even spacing. It goes to Redis, so unless the header is
/// known to hold no secret, only its digest is kept.
fn form(request: &HeaderMap, name: &HeaderName) -> Vec<u8> {
    if !request.contains_key(name) {
        return Vec::new();
    }
    let mut normal = members(request, name).collect::<Vec<_>>().join(&b", "[..]);
    if [ACCEPT_CHARSET, ACCEPT_ENCODING, ACCEPT_LANGUAGE].contains(name) {
        normal = normal.to_ascii_lowercase();
    } else if ![ACCEPT, ORIGIN].contains(name) {
        return format!("#{}", hex::encode(Sha256::digest(normal))).into();
    }
    normal.insert(0, b'=');
    normal
}
