//! A seeded property: whatever the layers and their options, nobody receives another caller's
//! secret unless an option declared it shared.

use axum::Router;
use futures_util::future::join_all;
use levee_tests::web::{get, request, send};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use tower_levee::{Cache, HttpCacheLayer};

use crate::echo::{User, authenticated, echo, user};
use crate::site::{Configure, HIT, layer, memory_cache};

/// Where a caller can put a secret.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    /// In `Authorization`, which a layer may turn into an extension.
    Token,
    Session,
    TrackerCookie,
    Header,
    Baggage,
    Parameter,
    TrackerParameter,
}

use Place::*;

const PLACES: [Place; 7] =
    [Token, Session, TrackerCookie, Header, Baggage, Parameter, TrackerParameter];

/// An option's name, its call, and the places that it declares shared.
type Choice = (&'static str, Configure, &'static [Place]);

/// A layer takes at most one option from each group, because those of a group may contradict.
#[rustfmt::skip]
const GROUPS: &[&[Choice]] = &[
    &[
        ("shared", |layer| layer.shared(), &[Token, Session, TrackerCookie]),
        ("per user", |layer| layer.per_caller_ref(user), &[]),
        ("per token", |layer| layer.per_caller_ref(|request| request.headers.get("authorization")), &[]),
        ("per tenant and user", |layer| layer.per_caller(|_| Some(7)).per_caller_ref(user), &[]),
    ],
    &[
        ("key user", |layer| layer.key_part_ref(user), &[]),
        ("ignore user", |layer| layer.ignore_extension::<User>(), &[Token]),
        ("ignore another type", |layer| layer.ignore_extension::<u8>(), &[]),
        ("trust vary", |layer| layer.trust_vary(), &[Token, Session, TrackerCookie, Header, Baggage]),
    ],
    &[
        ("key another header", |layer| layer.key_headers(["x-plan"]), &[]),
        ("key header", |layer| layer.key_headers(["x-*", "baggage"]), &[]),
        ("ignore header", |layer| layer.ignore_header("x-s*"), &[Header]),
    ],
    &[
        ("key another cookie", |layer| layer.key_cookies(["locale"]), &[]),
        ("key session", |layer| layer.key_cookies(["sid"]), &[]),
        ("bypass session", |layer| layer.bypass_cookies(["sid"]), &[]),
        ("ignore cookies", |layer| layer.ignore_cookie("*"), &[]),
    ],
    &[
        ("key another parameter", |layer| layer.key_query(["page"]), &[]),
        ("key parameter", |layer| layer.key_query(["id"]), &[]),
        ("ignore parameter", |layer| layer.ignore_query_param("id"), &[]),
    ],
    &[("ignore trackers", |layer| layer.ignore_trackers(), &[])],
    &[("scope", |layer| layer.scope("a"), &[]), ("etag", |layer| layer.add_etag(), &[])],
];

fn random_layer(rng: &mut StdRng, cache: &Cache, chosen: &mut Vec<Choice>) -> HttpCacheLayer {
    let mut options = Vec::new();
    for group in GROUPS {
        if rng.random_bool(0.4) {
            options.push(*group.choose(rng).unwrap());
        }
    }
    options.shuffle(rng);
    chosen.extend(&options);
    options.iter().fold(layer(cache), |layer, (_, configure, _)| configure(layer))
}

/// One or two layers, with authentication outside them, between them, inside them or nowhere.
fn random_stack(rng: &mut StdRng, chosen: &mut Vec<Choice>) -> Router {
    let (cache, authenticates_at) = (memory_cache(), rng.random_range(0..4));
    let mut app = Router::new().route("/", axum::routing::get(echo));
    for depth in 0..3 {
        if depth == authenticates_at {
            app = authenticated(app);
        }
        if depth == 0 || (depth == 1 && rng.random()) {
            let cache = if rng.random_bool(0.8) { cache.clone() } else { memory_cache() };
            app = app.layer(random_layer(rng, &cache, chosen));
        }
    }
    app
}

fn secret(caller: usize, place: Place) -> String {
    format!("secret-{caller}-{place:?}.")
}

fn random_request(rng: &mut StdRng, caller: usize) -> axum::extract::Request {
    let (mut query, mut headers) = (String::from("/?page=1"), Vec::new());
    for place in PLACES.into_iter().filter(|_| rng.random_bool(0.25)) {
        let secret = secret(caller, place);
        match place {
            Token => headers.push(("authorization", secret)),
            Session => headers.push(("cookie", format!("sid={secret}"))),
            TrackerCookie => headers.push(("cookie", format!("_ga={secret}"))),
            Header => headers.push(("x-secret", secret)),
            Baggage => headers.push(("baggage", format!("tenant={secret}"))),
            Parameter => query += &format!("&id={secret}"),
            TrackerParameter => query += &format!("&gclid={secret}"),
        }
    }
    let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
    request("GET", &query, &headers)
}

#[tokio::test]
async fn nobody_receives_another_callers_secret_unless_it_was_declared_shared() {
    const CALLERS: usize = 3;
    const SEEDS: u64 = 400;
    let mut stacks_that_hit = 0;
    for seed in 0..SEEDS {
        let (rng, mut chosen) = (&mut StdRng::seed_from_u64(seed), Vec::new());
        let app = random_stack(rng, &mut chosen);
        let names: Vec<_> = chosen.iter().map(|choice| choice.0).collect();
        let is_declared = |place: &Place| chosen.iter().any(|choice| choice.2.contains(place));

        // The callers of a round arrive together, so they also share loads.
        for _round in 0..8 {
            let round = (0..CALLERS).map(|caller| send(&app, random_request(rng, caller)));
            for (caller, answer) in join_all(round).await.into_iter().enumerate() {
                assert_eq!(answer.status, 200);
                for other in (0..CALLERS).filter(|&other| other != caller) {
                    for place in PLACES.into_iter().filter(|place| !is_declared(place)) {
                        let has_leaked = answer.text().contains(&secret(other, place));
                        assert!(!has_leaked, "seed {seed}: {place:?} leaks under {names:?}");
                    }
                }
            }
        }
        get(&app, "/?page=1", &[]).await;
        let labels = get(&app, "/?page=1", &[]).await.headers;
        let is_hit = |label: &http::HeaderValue| label.to_str().unwrap().ends_with(HIT);
        stacks_that_hit += u64::from(labels.get_all("cache-status").iter().any(is_hit));
    }
    assert_eq!(stacks_that_hit, SEEDS, "a plain request hits under every stack");
}
