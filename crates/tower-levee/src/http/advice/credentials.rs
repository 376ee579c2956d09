//! The inputs that advice leaves alone because they may say who a caller is, or whose data they ask for.
//!
//! Equal responses show nothing about a credential: all valid keys may get one page, and all sessions
//! so far may have had empty carts. Likewise, new tenants all have the same empty lists. A false match
//! here only withholds advice, so the net is wide.

use http::HeaderMap;
use tower_levee_core::InputKind;

use crate::http::rules::names::is_identity;
use crate::http::rules::trackers;

/// These count anywhere in a name.
#[rustfmt::skip]
const STEMS: &[&str] = &[
    "auth", "token", "secret", "pass", "key", "sig", "hmac", "jwt", "cred", "cert", "ticket",
    "sess", "sid", "csrf", "xsrf", "login", "logged", "access", "remember", "permission", "admin",
    "user", "account", "customer", "member", "tenant", "ident", "principal", "email", "role",
];

/// These count as a whole name, or as its last word.
const WORDS: &[&str] = &["uid", "pw", "pwd", "otp", "pin", "code", "scope", "origin"];

/// These count at the end of a name, however their words are joined.
const IDS: &[&str] = &["deviceid", "visitorid", "cartid"];

/// What services call a tenant. These count at the end of a name, or before one of [`NAMED_BY`].
#[rustfmt::skip]
const TENANTS: &[&str] = &[
    "org", "organization", "organisation", "company", "business", "workspace", "team", "group",
    "project", "shop", "store", "site", "realm", "merchant", "seller", "vendor", "partner",
    "subscription", "owner", "client",
];

const NAMED_BY: &[&str] = &["", "s", "id", "ids", "uuid", "name", "slug", "domain"];

/// How a value starts that is a JSON Web Token, or would fit `Authorization`.
const SCHEMES: &[&str] = &["eyJ", "Bearer ", "Basic "];

/// A cookie with a value this long may be a session, whatever its name.
const SHORTEST_SESSION: usize = 16;

pub(super) fn may_be_one(kind: InputKind, name: &str, value: &[u8], request: &HeaderMap) -> bool {
    let lowercase = name.to_ascii_lowercase();
    let words: Vec<_> = lowercase.split(['-', '_', '.']).collect();
    let (last_word, joined) = (words[words.len() - 1], words.concat());
    let starts_with = |scheme: &&str| {
        value.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme.as_bytes()))
    };
    let is_one_of_its_kind = match kind {
        InputKind::Header if name == "user-agent" => return false,
        InputKind::Header => {
            is_identity(name) || request.get_all(name).iter().any(|line| line.is_sensitive())
        }
        InputKind::Cookie if trackers::is_cookie(name.as_bytes()) => return false,
        InputKind::Cookie => last_word == "id" || value.len() >= SHORTEST_SESSION,
        _ => false,
    };
    is_one_of_its_kind
        || STEMS.iter().any(|stem| lowercase.contains(stem))
        || WORDS.contains(&last_word)
        || IDS.iter().any(|id| joined.ends_with(id))
        || names_a_tenant(&joined)
        || SCHEMES.iter().any(starts_with)
}

fn names_a_tenant(joined: &str) -> bool {
    let mut subjects = NAMED_BY.iter().filter_map(|ending| joined.strip_suffix(ending));
    subjects.any(|subject| TENANTS.iter().any(|tenant| subject.ends_with(tenant)))
}
