use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use levee_testkit::{Redis, eventually};
use levee_tests::fleet::{connected, patient};
use levee_tests::web;

use crate::support::memory_cache;

recipe!("health-checks");

#[derive(Clone, Default)]
struct Db {
    is_down: Arc<AtomicBool>,
}

impl Db {
    async fn ping(&self) -> bool {
        !self.is_down.load(SeqCst)
    }
}

fn pages() -> Router {
    Router::new().route("/tea", get("green"))
}

#[tokio::test]
async fn the_probe_sees_the_database_die() {
    let db = Db::default();
    let app = router(pages(), &memory_cache().0, db.clone());
    assert_eq!(web::get(&app, "/readyz", &[]).await.status, 200);
    db.is_down.store(true, SeqCst);
    assert_eq!(web::get(&app, "/readyz", &[]).await.status, 503);
    assert_eq!(web::get(&app, "/livez", &[]).await.status, 200);
}

#[tokio::test]
async fn an_outage_of_redis_alerts_and_leaves_the_instance_in_service() {
    let redis = Redis::start().await;
    let app = router(pages(), &connected(patient(redis.url())).await, Db::default());
    let report = || web::get(&app, "/status/cache", &[]);
    assert_eq!(report().await.status, 200);

    redis.kill();
    eventually("a report of the cause", async || {
        let answer = report().await;
        let body: Value = serde_json::from_slice(&answer.body).unwrap();
        answer.status == 503 && body["cause"].is_string() && body["remedy"].is_string()
    })
    .await;
    for path in ["/livez", "/readyz", "/tea"] {
        assert_eq!(web::get(&app, path, &[]).await.status, 200, "{path}");
    }
}
