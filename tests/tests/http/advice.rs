//! Advice on the headers, cookies and parameters that cost loads and change no response.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode};
use levee_testkit::Logs;
use levee_tests::web::{request, send};
use tower_levee::{Cache, CachePolicy, Clock, InputKind};

use crate::site::{Configure, Lines, TTL, layer};

type Handler = fn(&Request) -> Response;

/// Each route of `/{page}` and `/list` is answered by one handler, behind one layer.
struct Shop {
    app: Router,
    cache: Cache,
    clock: Clock,
}

impl Shop {
    fn new(configure: Configure, handler: Handler) -> Self {
        let clock = Clock::new();
        let cache = Cache::builder("test").jitter(0.0).clock(clock.clone()).build().unwrap();
        let route = axum::routing::get(async move |request: Request| handler(&request));
        let app = Router::new().route("/{page}", route.clone()).route("/list", route);
        Self { app: app.layer(configure(layer(&cache))), cache, clock }
    }

    async fn get(&self, uri: &str, headers: Lines<'_>) {
        send(&self.app, request("GET", uri, headers)).await;
        self.cache.settle().await;
    }

    /// Thirty requests. `#` stands for the request's number, and `%` for that modulo three.
    async fn visit(&self, uri: &str, headers: Lines<'_>) -> &Self {
        for n in 0..30 {
            let fill =
                |text: &str| text.replace('#', &n.to_string()).replace('%', &(n % 3).to_string());
            let values: Vec<_> = headers.iter().map(|(_, value)| fill(value)).collect();
            let lines = headers.iter().zip(&values).map(|((name, _), value)| (*name, &**value));
            self.get(&fill(uri), &Vec::from_iter(lines)).await;
        }
        self
    }

    fn calls(&self) -> Vec<String> {
        self.cache.advice().iter().map(|advice| advice.call().to_owned()).collect()
    }

    fn loads(&self) -> u64 {
        self.cache.stats().total.loads
    }
}

const NONE: [&str; 0] = [];

fn same(_: &Request) -> Response {
    "tea".into_response()
}

fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

/// The path, the parameter `page` and the header `x-plan` count.
fn by_page_and_plan(request: &Request) -> Response {
    let mut pairs = request.uri().query().unwrap_or_default().split('&');
    let page = pairs.find(|pair| pair.starts_with("page="));
    format!("{} {page:?} {}", request.uri().path(), header(request, "x-plan")).into_response()
}

/// The advice for a layer with the first options must be the second, and must save what it says.
macro_rules! assert_advice_works {
    ($uri:expr, $headers:expr, [$($present:tt)*] => [$($advised:tt)*]) => {{
        let before = Shop::new(|layer| layer $($present)*, by_page_and_plan);
        let [advice] = &before.visit($uri, $headers).await.cache.advice()[..] else {
            panic!("{:?} for {}", before.calls(), stringify!($($advised)*))
        };
        let bare = |code: &str| code.split_whitespace().collect::<String>();
        assert_eq!(bare(advice.call()), bare(stringify!($($advised)*)));

        let after = match advice.replaces() {
            [] => Shop::new(|layer| layer $($present)* $($advised)*, by_page_and_plan),
            _ => Shop::new(|layer| layer $($advised)*, by_page_and_plan),
        };
        assert_eq!(after.visit($uri, $headers).await.calls(), NONE);
        assert_eq!(before.loads() - after.loads(), advice.loads_saved(), "{advice}");
    }};
}

#[tokio::test]
async fn the_call_suits_the_layers_options_and_saves_the_loads_that_it_names() {
    let edge = &[("x-edge", "#"), ("x-plan", "%")];
    assert_advice_works!("/a", edge, [] => [.ignore_header("x-edge")]);
    assert_advice_works!("/a", edge, [.ignore_trackers()] => [.ignore_header("x-edge")]);
    assert_advice_works!("/a", edge, [.key_headers(["X-Edge", "x-plan"])] => [.key_headers(["x-plan"])]);
    assert_advice_works!("/a", &[("user-agent", "#")], [.key_headers(["user-agent"])] => [.key_headers([""; 0])]);
    assert_advice_works!("/a", &[("accept-language", "#")], [] => [.ignore_header("accept-language")]);

    let uri = "/a?at=#&page=%";
    assert_advice_works!(uri, &[], [] => [.ignore_query_param("at")]);
    assert_advice_works!(uri, &[], [.trust_vary()] => [.ignore_query_param("at")]);
    assert_advice_works!(uri, &[], [.ignore_query_param("ref")] => [.ignore_query_param("at")]);
    assert_advice_works!(uri, &[], [.key_query(["page", "at", "a%26b"])] => [.key_query(["page", "a%26b"])]);

    let cookies = &[("cookie", "seen=#; theme=dark")];
    assert_advice_works!("/a", cookies, [.key_cookies(["theme", "seen"])] => [.key_cookies(["theme"])]);
}

#[tokio::test]
async fn inputs_that_vary_together_are_one_piece_of_advice() {
    let long = format!("#{}", "x".repeat(300));
    assert_advice_works!(
        "/a?at=#&page=%",
        &[("x-edge", &long), ("x-pod", "#")],
        [] => [.ignore_header("x-edge").ignore_header("x-pod").ignore_query_param("at")]
    );
}

#[tokio::test]
async fn advice_names_its_layer_route_and_input_and_is_logged_once_without_values() {
    let (shop, logs) = (Shop::new(|layer| layer.name("pages"), same), Logs::capture());
    shop.visit("/hunter2", &[("x-edge", "hunter2-#")]).await;
    let [advice] = &shop.cache.advice()[..] else { panic!() };
    let [input] = advice.inputs() else { panic!() };
    assert_eq!((input.kind(), input.name()), (InputKind::Header, "x-edge"));
    assert_eq!(
        advice.to_string(),
        "layer \"pages\" on /{page}: loads that differ only in the header `x-edge` keep giving the \
         same response. If no handler or access check needs it, call `.ignore_header(\"x-edge\")`, \
         which would have saved 29 loads."
    );
    assert_eq!((logs.count("keep giving"), logs.count("saved 10 loads")), (1, 1));
    assert!(!format!("{advice:?}{}", logs.text()).contains("hunter2"));
}

#[tokio::test]
async fn one_differing_response_on_any_route_of_the_layer_withdraws_the_advice_for_good() {
    fn only_for_pro(request: &Request, differing: impl IntoResponse) -> Response {
        let is_special = request.uri().path() == "/list" && header(request, "x-plan") == "pro";
        if is_special { differing.into_response() } else { same(request) }
    }
    let handlers: [Handler; 7] = [
        |it| only_for_pro(it, "coffee"),
        |it| only_for_pro(it, (StatusCode::NON_AUTHORITATIVE_INFORMATION, "tea")),
        |it| only_for_pro(it, (StatusCode::FORBIDDEN, "tea")),
        |it| only_for_pro(it, ([("content-language", "de")], "tea")),
        |it| only_for_pro(it, ([("cache-control", "private")], "tea")),
        |it| only_for_pro(it, ([("cache-tag", "pro")], "tea")),
        |it| only_for_pro(it, (axum::Extension(CachePolicy::from(TTL / 2)), "tea")),
    ];
    for (case, handler) in handlers.into_iter().enumerate() {
        let (shop, logs) = (Shop::new(|layer| layer, handler), Logs::capture());
        assert_eq!(shop.visit("/a", &[("x-plan", "#")]).await.calls().len(), 1);
        shop.get("/list", &[]).await;
        shop.clock.advance(TTL);
        shop.get("/list", &[("x-plan", "pro")]).await;
        assert_eq!(shop.visit("/b", &[("x-plan", "#")]).await.calls(), NONE, "{case}");
        assert_eq!(logs.count("keep the header `x-plan` in the key after all"), 1);
    }
}

#[tokio::test]
async fn a_difference_that_either_of_two_inputs_could_have_made_counts_against_both() {
    let shop = Shop::new(
        |layer| layer,
        |it| (header(it, "x-a") == "on" && header(it, "x-b") == "on").to_string().into_response(),
    );
    shop.visit("/a", &[("x-a", "#")]).await.visit("/b", &[("x-b", "#")]).await;
    assert_eq!(shop.calls().len(), 2);
    shop.get("/list", &[]).await;
    shop.get("/list", &[("x-a", "on"), ("x-b", "on")]).await;
    assert_eq!(shop.calls(), NONE);
}

#[tokio::test]
async fn credentials_sessions_and_tenants_get_no_advice_however_equal_their_pages() {
    let keys_cookies: Configure = |layer| layer.key_cookies(["id", "PHPSESSID", "tea"]);
    let per_token: Configure = |layer| layer.per_caller_ref(|it| it.headers.get("authorization"));
    let plain: Configure = |layer| layer;
    for (configure, uri, header) in [
        (plain, "/a", ("x-api-key", "#")),
        (plain, "/a", ("x-tenant-id", "#")),
        (plain, "/a", ("x-org-id", "#")),
        (plain, "/a", ("x-workspace", "#")),
        (plain, "/a", ("x-shopify-shop-domain", "#")),
        (plain, "/a?projectId=#", ("accept", "*/*")),
        (plain, "/a", ("x-device-id", "#")),
        (plain, "/a", ("cf-access-jwt-assertion", "#")),
        (plain, "/a", ("x-edge", "bearer #")),
        (plain, "/a", ("origin", "https://#.test")),
        (plain, "/a", ("host", "#.test")),
        (plain, "/a", ("baggage", "shop=#")),
        (plain, "/a?access_token=#", ("accept", "*/*")),
        (plain, "/a?X-Amz-Signature=#&at=#", ("accept", "*/*")),
        (plain, "/a?t=eyJ#", ("accept", "*/*")),
        (keys_cookies, "/a", ("cookie", "id=#")),
        (keys_cookies, "/a", ("cookie", "PHPSESSID=#")),
        (keys_cookies, "/a", ("cookie", "tea=0123456789abcdef#")),
        (per_token, "/a?at=#", ("authorization", "#")),
    ] {
        let shop = Shop::new(configure, same);
        assert_eq!(shop.visit(uri, &[header]).await.calls(), NONE, "{uri} {header:?}");
        assert_eq!(shop.loads(), 30, "{uri} {header:?}");
    }

    let shop = Shop::new(plain, same);
    for n in 0..30 {
        let (mut request, mut value) = (request("GET", "/a", &[]), HeaderValue::from(n));
        value.set_sensitive(true);
        request.headers_mut().insert("x-edge", value);
        send(&shop.app, request).await;
    }
    assert_eq!((shop.loads(), shop.calls().len()), (30, 0));
}

#[tokio::test]
async fn there_is_no_advice_that_could_not_be_followed_or_would_save_nothing() {
    let plain: Configure = |layer| layer;
    let edge: Lines = &[("x-edge", "#")];
    let cases: [(Configure, Handler, _, Lines); 8] = [
        (plain, |_| ([("vary", "X-Edge")], "tea").into_response(), "/a", edge),
        (plain, |_| ([("cache-control", "no-store")], "tea").into_response(), "/a", edge),
        (plain, |_| StatusCode::BAD_GATEWAY.into_response(), "/a", edge),
        (|layer| layer.key_headers(["x-*"]), same, "/a", edge),
        (
            |layer| layer.honor_client_no_cache(),
            same,
            "/a",
            &[("x-edge", "#"), ("cache-control", "no-cache")],
        ),
        (plain, same, "/a?at=#;b=1", &[]),
        (plain, same, "/a?secret#", &[]),
        (plain, same, "/a?a*=#", &[]),
    ];
    for (case, (configure, handler, uri, headers)) in cases.into_iter().enumerate() {
        let shop = Shop::new(configure, handler);
        assert_eq!(shop.visit(uri, headers).await.calls(), NONE, "{case}");
        assert_eq!(shop.loads(), 30, "{case}");
    }
}

#[tokio::test]
async fn a_parameter_that_an_unstored_route_may_read_is_not_to_be_removed() {
    let shop = Shop::new(
        |layer| layer,
        |it| match it.uri().path() {
            "/list" => [("cache-control", "no-store")].into_response(),
            _ => same(it),
        },
    );
    shop.visit("/a?q=#", &[]).await.visit("/b", &[("x-edge", "#")]).await;
    assert_eq!(shop.calls().len(), 2);
    // The handler would still see an ignored header.
    shop.visit("/list?q=#", &[("x-edge", "#")]).await;
    assert_eq!(shop.calls(), [r#".ignore_header("x-edge")"#]);
}

#[tokio::test]
async fn loads_after_a_purge_or_an_expiry_are_neither_saved_nor_held_against_an_input() {
    static PRICE: AtomicUsize = AtomicUsize::new(0);
    let shop = Shop::new(
        |layer| layer,
        |_| ([("cache-tag", "tea")], PRICE.load(Relaxed).to_string()).into_response(),
    );
    shop.visit("/a?at=1#", &[]).await;
    shop.cache.invalidate_tag("tea").await.unwrap();
    shop.visit("/a?at=2#", &[]).await;
    PRICE.store(1, Relaxed);
    shop.cache.invalidate_tag("tea").await.unwrap();
    shop.visit("/a?at=3#", &[]).await;
    shop.clock.advance(TTL);
    shop.visit("/a?at=4#", &[]).await;
    assert_eq!(shop.cache.advice()[0].loads_saved(), 4 * 29);
}

#[tokio::test(start_paused = true)]
async fn bodies_that_stream_are_compared_when_they_end() {
    fn slowly(last: String) -> Response {
        let chunks = stream::iter(["tea".to_owned(), last]).then(async |chunk| {
            tokio::time::sleep(Duration::from_millis(50)).await;
            Ok::<_, std::convert::Infallible>(chunk)
        });
        Body::from_stream(chunks).into_response()
    }
    let shop = Shop::new(|layer| layer, |it| slowly(header(it, "x-plan").to_owned()));
    shop.visit("/a", &[("x-edge", "#"), ("x-plan", "%")]).await;
    assert_eq!(shop.calls(), [r#".ignore_header("x-edge")"#]);
}

#[tokio::test]
async fn a_flood_of_names_and_pages_leaves_earlier_advice_in_place() {
    let shop = Shop::new(|layer| layer, same);
    shop.visit("/a", &[("x-edge", "#")]).await;
    for n in 0..600 {
        shop.get(&format!("/{}?n{n}=1", n % 550), &[]).await;
        shop.get(&format!("/list?n{n}=1"), &[]).await;
    }
    assert_eq!(shop.calls(), [r#".ignore_header("x-edge")"#]);
}
