//! Responses that cannot be stored, on routes that store and on routes that never do.

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use levee_testkit::{Mode, Origin, within};
use levee_tests::fleet::MINUTE;
use levee_tests::site::{Backend, LOADED, Site};

use crate::support::{SECOND, all_done, done, layer, local, quiet, start};

fn site() -> (Site, Backend) {
    let origin = Backend::default();
    origin.set_delay(SECOND / 100);
    (Site::new(local().max_loads(4).build().unwrap(), &origin), origin)
}

#[tokio::test(start_paused = true)]
async fn an_error_status_leaves_collapsing_on() {
    for status in [StatusCode::NOT_FOUND, StatusCode::FORBIDDEN] {
        let (site, origin) = site();
        origin.set_head(status, &[]);
        assert_eq!(site.visit("/page").await.status, status);
        origin.set_head(StatusCode::OK, &[]);
        assert_eq!(site.herd("/page", 100).await.versions().await, [1]);
        assert_eq!(origin.calls(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_a_put_creates_after_a_404_is_loaded_once() {
    let page = Origin::with_value(StatusCode::NOT_FOUND);
    page.set_delay(SECOND / 100);
    let (reader, writer) = (page.clone(), page.clone());
    let handlers = get(async move || reader.call().await.unwrap())
        .put(async move || writer.set_value(StatusCode::OK));
    let cache = local().max_loads(4).build().unwrap();
    let app = Router::new().route("/", handlers).layer(layer(&cache));
    assert_eq!(done(start(&app, "GET", "/", &[])).await.status, 404);
    done(start(&app, "PUT", "/", &[])).await;
    let answers = all_done((0..100).map(|_| start(&app, "GET", "/", &[]))).await;
    assert!(answers.iter().all(|answer| answer.status == 200));
    assert_eq!(page.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn after_one_cookie_the_limit_holds_and_the_first_entry_answers_the_rest() {
    let (site, origin) = site();
    origin.set_head(StatusCode::OK, &[("set-cookie", "a=b")]);
    site.visit("/page").await;
    origin.set_head(StatusCode::OK, &[]);
    assert_eq!(site.herd("/page", 100).await.versions().await, [1]);
    assert_eq!((origin.calls(), origin.peak()), (4, 3));
}

#[tokio::test(start_paused = true)]
async fn a_route_that_has_stored_keeps_its_limit_whatever_it_answers() {
    for (status, header) in [(200, ("set-cookie", "a=b")), (403, ("x-why", "no"))] {
        let (site, origin) = site();
        site.visit("/stored").await;
        origin.set_head(StatusCode::from_u16(status).unwrap(), &[header]);
        let answers = site.herd("/page", 100).await.answers().await;
        assert!(answers.iter().all(|answer| answer.status == status));
        assert_eq!((origin.calls(), origin.peak()), (101, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_clears_the_mark() {
    for kind in ["path", "tag"] {
        let (site, origin) = site();
        origin.set_cache_control("private");
        site.visit("/page?tags=a").await;
        origin.set_cache_control("public");
        match kind {
            "path" => site.invalidate_path("/page").await.unwrap(),
            _ => site.invalidate_tag("a").await.unwrap(),
        }
        site.herd("/page?tags=a", 100).await.answers().await;
        assert_eq!(origin.calls(), 2, "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn long_polls_that_are_never_stored_take_no_slots() {
    let (cache, events) = (local().build().unwrap(), Origin::new());
    let source = events.clone();
    let poll =
        async move || ([("cache-control", "no-store")], source.call().await.unwrap().to_string());
    let app = Router::new().route("/poll/{id}", get(poll)).fallback(async || "page");
    let app = app.layer(layer(&cache));
    let poll = |id| start(&app, "GET", &format!("/poll/{id}"), &[]);
    all_done((0..3).map(poll)).await;

    let event = events.hold_all();
    let polls = Vec::from_iter((0..300).map(poll));
    event.reached_by(300).await;
    assert_eq!(done(start(&app, "GET", "/cold", &[])).await.label(), LOADED);
    assert_eq!(cache.stats().loads_in_flight, 0);
    event.release();
    assert!(all_done(polls).await.iter().all(|answer| answer.status == 200));
}

#[tokio::test(start_paused = true)]
async fn a_hung_load_that_an_inner_layer_keeps_per_caller_holds_up_nobody() {
    let (cache, origin) = (local().load_timeout(10 * MINUTE).build().unwrap(), Origin::new());
    let source = origin.clone();
    let app = Router::new()
        .fallback(async move || source.call().await.unwrap().to_string())
        .layer(layer(&cache).per_caller_ref(|request| request.headers.get("authorization")))
        .layer(layer(&cache).shared());
    origin.set_mode(Mode::Hang);
    let hung = start(&app, "GET", "/", &[("authorization", "ann")]);
    within("the first load starts", origin.entered(1)).await;
    origin.set_mode(Mode::Answer);
    origin.bump();
    assert_eq!(done(start(&app, "GET", "/", &[("authorization", "bob")])).await.text(), "2");
    quiet().await;
    assert!(!hung.is_finished());
}
