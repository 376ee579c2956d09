use axum::{extract::Path, routing::post};
use levee_tests::web::{self, Answer};

use crate::support::{HIT, STORED, memory_cache};

recipe!("sessions");

fn site(cache: &Cache) -> Router {
    let sessions = SessionManagerLayer::new(MemoryStore::default());
    let log_in = async |session: Session, Path(id): Path<u64>| {
        session.insert("user_id", id).await.unwrap();
    };
    Router::new()
        .route("/login/{id}", post(log_in))
        .route("/logout", post(async |session: Session| session.flush().await.unwrap()))
        .route_layer(sessions.clone())
        .merge(public_pages(cache, sessions.clone()))
        .merge(account_pages(cache, sessions))
}

/// Returns the cookies of a browser that has logged in.
async fn log_in(site: &Router, id: u64) -> String {
    let answer = web::send(site, web::request("POST", &format!("/login/{id}"), &[])).await;
    format!("_ga={id}; {}", answer.header("set-cookie").unwrap().split(';').next().unwrap())
}

async fn visit(site: &Router, path: &str, cookies: &str) -> Answer {
    web::get(site, path, &[("cookie", cookies)]).await
}

#[tokio::test]
async fn guests_share_a_page_that_users_neither_get_nor_fill() {
    let site = site(&memory_cache().0);
    let alice = log_in(&site, 7).await;
    for (path, cookies, text, label) in [
        ("/", &*alice, "Welcome, user 7", "fwd=bypass; detail=cookie"),
        ("/", "_ga=1", "Welcome, guest", STORED),
        ("/?utm_source=mail", "_ga=2; theme=dark", "Welcome, guest", HIT),
        ("/", &alice, "Welcome, user 7", "fwd=bypass; detail=cookie"),
    ] {
        let answer = visit(&site, path, cookies).await;
        assert_eq!((answer.text(), answer.label()), (text, label));
    }
}

#[tokio::test]
async fn each_user_hits_their_own_page_until_they_log_out() {
    let (cache, _) = memory_cache();
    let site = site(&cache);
    let (alice, bob) = (log_in(&site, 7).await, log_in(&site, 8).await);
    for label in [STORED, HIT] {
        for (cookies, text) in [(&alice, "The orders of user 7"), (&bob, "The orders of user 8")] {
            let answer = visit(&site, "/orders", cookies).await;
            assert_eq!((answer.text(), answer.label()), (text, label));
            assert_eq!(answer.header("cache-control"), Some("private, no-cache"));
        }
    }
    assert_eq!(visit(&site, "/orders", "_ga=1").await.status, 401);

    cache.invalidate_tag("user:7").await.unwrap();
    assert_eq!(visit(&site, "/orders", &alice).await.label(), STORED);
    assert_eq!(visit(&site, "/orders", &bob).await.label(), HIT);

    let alices_phone = log_in(&site, 7).await;
    web::send(&site, web::request("POST", "/logout", &[("cookie", &alice)])).await;
    assert_eq!(visit(&site, "/orders", &alice).await.status, 401);
    assert_eq!(visit(&site, "/orders", &alices_phone).await.label(), HIT);
}
