//! Hit rates on generated traffic from browsers and apps, direct and behind common proxies.

use std::collections::HashSet;

use axum::extract::Request;
use levee_tests::web::{request, send};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tower_levee::InputKind;

use crate::echo::echoing;
use crate::site::{Configure, HIT, Lines, layer, memory_cache};

const REQUESTS: usize = 1000;

/// A client or a proxy: its name, and the headers that it adds. In a value, `|` separates what one
/// visitor may send from what another may, and `$` stands for the visitor's own id.
type Sender = (&'static str, Lines<'static>);

#[rustfmt::skip]
const CLIENTS: &[Sender] = &[
    ("Chrome", &[
        ("user-agent", "Mozilla/5.0 (Windows NT 10.0) Chrome/140.0|Mozilla/5.0 (Linux; Android 10) Chrome/141.0"),
        ("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8"),
        ("accept-encoding", "gzip, deflate, br, zstd"),
        ("accept-language", "en-US,en;q=0.9|en-GB,en;q=0.9|de-DE,de;q=0.9,en;q=0.8|es-419,es;q=0.9"),
        ("sec-ch-ua-platform", "\"Windows\"|\"Android\""), ("sec-fetch-site", "none|cross-site|same-origin"),
        ("sec-purpose", "||||prefetch"), ("upgrade-insecure-requests", "1"), ("priority", "u=0, i"),
        ("cache-control", "|||max-age=0"),
    ]),
    ("Safari", &[
        ("user-agent", "Mozilla/5.0 (iPhone) Version/18.5 Safari/604.1|Mozilla/5.0 (Macintosh) Safari/605.1.15"),
        ("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
        ("accept-encoding", "gzip, deflate, br"), ("accept-language", "en-US,en;q=0.9|fr-FR,fr;q=0.9|ja"),
        ("sec-fetch-mode", "navigate"), ("referer", "|https://search.test/"),
    ]),
    ("Firefox", &[
        ("user-agent", "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0"),
        ("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
        ("accept-encoding", "gzip, deflate, br, zstd"), ("accept-language", "en-US,en;q=0.5|de,en;q=0.3"),
        ("sec-gpc", "|1"), ("dnt", "|1"), ("te", "trailers"), ("alt-used", "|shop.test"),
    ]),
    ("apps", &[
        ("user-agent", "okhttp/4.12.0|Shop/8 CFNetwork/3826 Darwin/24.5.0"),
        ("accept", "application/json|*/*"), ("content-type", "|application/json"),
        ("accept-encoding", "gzip|gzip, deflate, br"), ("accept-language", "|en-US|pt-BR"),
        ("x-app-version", "8.0.1|8.1.0|8.2.3"), ("x-device-id", "$"), ("baggage", "|session.id=$"),
    ]),
];

#[rustfmt::skip]
const PROXIES: &[Sender] = &[
    ("direct", &[]),
    ("Cloudflare", &[
        ("cf-ray", "8f2-FRA|9c1-SJC"), ("cf-connecting-ip", "192.0.2.1|192.0.2.2"), ("cdn-loop", "cloudflare"),
        ("cf-ipcountry", "US|DE|BR|JP|FR|GB"), ("cf-ipcity", "$"), ("cf-visitor", "{\"scheme\":\"https\"}"),
        ("x-forwarded-proto", "https"), ("cookie", "__cf_bm=$; _cfuvid=$|__cf_bm=$; cf_clearance=$"),
    ]),
    ("an AWS balancer", &[
        ("x-amzn-trace-id", "Root=1-a|Root=1-b"), ("x-forwarded-for", "192.0.2.1|192.0.2.2"),
        ("x-forwarded-port", "443"), ("x-forwarded-proto", "https"),
        ("x-amzn-tls-version", "TLSv1.2|TLSv1.3"), ("cookie", "|AWSALB=$; AWSALBCORS=$"),
    ]),
    ("Istio", &[
        ("x-request-id", "a|b"), ("x-b3-traceid", "a|b"), ("x-envoy-attempt-count", "1"),
        ("x-envoy-peer-metadata-id", "router~10.0.0.1|router~10.0.0.2|router~10.0.0.3"),
        ("x-envoy-original-path", "/$"), ("x-forwarded-client-cert", "By=spiffe://a;Hash=$"),
    ]),
];

const COOKIES: &str =
    "|_ga=$; _ga_X1Y2=$|_ga=$; _gid=$; _fbp=$|_gcl_au=$; _hjSessionUser_1=$; consent=$";
const TRACKING: &str = "||utm_source=mail&utm_content=$|gclid=$&gad_source=1|fbclid=$|msclkid=$";

/// A visitor's request, and the page that it is for unless the visitor is logged in.
fn visit(rng: &mut StdRng, id: &str, client: Sender, proxy: Sender) -> (Request, Option<String>) {
    let page = format!("/products/{}?page={}", rng.random_range(0..20), rng.random_range(1..3));
    let is_logged_in = rng.random_bool(0.01);
    let session = [("cookie", if is_logged_in { "sid=$" } else { "" })];
    let mut fill = |choices: &str| {
        choices.split('|').collect::<Vec<_>>().choose(rng).unwrap().replace('$', id)
    };
    let uri = format!("{page}&{}", fill(TRACKING));
    let lines =
        [client.1, proxy.1, &[("host", "shop.test"), ("cookie", COOKIES)], &session].concat();
    let lines: Vec<_> = lines.into_iter().map(|(name, choices)| (name, fill(choices))).collect();
    let sent = lines.iter().filter(|(_, value)| !value.is_empty());
    let headers: Vec<_> = sent.map(|(name, value)| (*name, value.as_str())).collect();
    (request("GET", uri.trim_end_matches('&'), &headers), (!is_logged_in).then_some(page))
}

/// The percentages of hits that the layer has, and that a cache would have which knew each page.
async fn hit_rates(configure: Configure, clients: &[Sender], proxy: Sender) -> (f64, f64) {
    let (app, rng) = (echoing(configure), &mut StdRng::seed_from_u64(13));
    let (mut hits, mut ideal_hits, mut pages) = (0, 0, HashSet::new());
    for visitor in 0..REQUESTS {
        let (id, client) = (format!("~id{visitor}~"), *clients.choose(rng).unwrap());
        let (request, page) = visit(rng, &id, client, proxy);
        let answer = send(&app, request).await;
        let shows_another = answer.text().replace(&id, "").contains("~id");
        assert!(!shows_another, "{id} got {}", answer.text());
        hits += u32::from(answer.label() == HIT);
        ideal_hits += u32::from(page.is_some_and(|page| !pages.insert(page)));
    }
    let percent = |count: u32| 100.0 * f64::from(count) / REQUESTS as f64;
    (percent(hits), percent(ideal_hits))
}

#[tokio::test]
async fn three_calls_bring_every_mix_within_two_points_of_its_ideal_and_leak_nothing() {
    let three_calls: Configure =
        |layer| layer.key_headers(["x-plan"]).bypass_cookies(["sid"]).ignore_trackers();
    for &proxy in PROXIES {
        for clients in CLIENTS.chunks(1).chain([CLIENTS]) {
            let mix: Vec<_> = clients.iter().map(|client| client.0).collect();
            let (rate, ideal) = hit_rates(three_calls, clients, proxy).await;
            println!("{mix:?}, {}: {rate}% of an ideal {ideal}%", proxy.0);
            assert!(ideal > 94.0 && rate >= ideal - 2.0, "{mix:?}, {}: {rate}%", proxy.0);
        }
    }
}

#[tokio::test]
async fn the_defaults_miss_on_such_traffic_and_leak_nothing() {
    for &proxy in PROXIES {
        let (rate, ideal) = hit_rates(|layer| layer, CLIENTS, proxy).await;
        println!("defaults, {}: {rate}% of an ideal {ideal}%", proxy.0);
        assert!(rate < ideal / 2.0);
    }
}

#[tokio::test]
async fn following_the_advice_brings_hits_and_mixes_up_no_pages() {
    async fn answer(uri: http::Uri) -> String {
        uri.to_string().split('&').next().unwrap().to_owned()
    }
    let cache = memory_cache();
    let (mut layer, rng) = (layer(&cache).bypass_cookies(["sid"]), &mut StdRng::seed_from_u64(13));
    let mut hits_by_round = Vec::new();
    for round in 0..3 {
        let name = format!("round {round}");
        let app = axum::Router::new().fallback(answer).layer(layer.clone().name(&name));
        for visitor in 0..REQUESTS {
            let client = *CLIENTS.choose(rng).unwrap();
            let (request, page) = visit(rng, &format!("{round}-{visitor}"), client, PROXIES[1]);
            let answer = send(&app, request).await;
            assert!(page.is_none_or(|page| page == answer.text()));
        }
        hits_by_round.push(cache.stats().layers[&name].memory_hits);
        for advice in cache.advice().iter().filter(|advice| advice.layer() == name) {
            println!("{advice}");
            layer = advice.inputs().iter().fold(layer, |layer, input| match input.kind() {
                InputKind::Header => layer.ignore_header(input.name()),
                _ => layer.ignore_query_param(input.name()),
            });
        }
    }
    assert!(hits_by_round[0] < 50 && hits_by_round[2] > 600, "{hits_by_round:?}");
}
