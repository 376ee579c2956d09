//! The builder call that takes an input out of a layer's keys.
//!
//! That is an `ignore_*` method, unless an allow-list names the input. Ignoring it would then panic,
//! so the list must lose the name.

use tower_levee_core::front_end::{BuilderCall, IfIgnored};
use tower_levee_core::{Input, InputKind};
use url::form_urlencoded::byte_serialize;

use crate::http::request::inputs::Inputs;

const METHODS: [(InputKind, &str, &str); 3] = [
    (InputKind::Header, "ignore_header", "key_headers"),
    (InputKind::Cookie, "ignore_cookie", "key_cookies"),
    (InputKind::QueryParam, "ignore_query_param", "key_query"),
];

pub(super) fn if_ignored(kind: InputKind, name: &str, options: &Inputs) -> IfIgnored {
    match options.allow_list(kind) {
        None if kind == InputKind::Header => IfIgnored::Passed,
        // No call makes an exception to a pattern such as `x-shop-*`.
        Some(list) if list.matches_by_prefix(name) => IfIgnored::Never,
        _ => IfIgnored::Removed,
    }
}

pub(super) fn to_ignore(inputs: &[Input], options: &Inputs) -> BuilderCall {
    let mut call = BuilderCall::default();
    for (kind, ignore, key) in METHODS {
        let of_kind = inputs.iter().filter(|input| input.kind() == kind);
        let names: Vec<_> = of_kind.map(Input::name).collect();
        match options.allow_list(kind).filter(|_| !names.is_empty()) {
            None => call.code.extend(names.iter().map(|name| format!(".{ignore}({name:?})"))),
            Some(list) => {
                let kept = list.iter().filter(|listed| !names.contains(listed));
                let kept: Vec<_> = kept.map(|listed| as_argument(kind, listed)).collect();
                call.code += &match kept.is_empty() {
                    true => format!(r#".{key}([""; 0])"#),
                    false => format!(".{key}({kept:?})"),
                };
                call.replaces.push(key);
            }
        }
    }
    call
}

/// The builder decodes a parameter's name, and takes a separator only if it is encoded.
fn as_argument(kind: InputKind, listed: &str) -> String {
    let is_encoded =
        kind == InputKind::QueryParam && listed.contains(['%', '+', '=', '&', '?', ',', ';']);
    if is_encoded { byte_serialize(listed.as_bytes()).collect() } else { listed.to_owned() }
}
