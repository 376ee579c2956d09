use axum::{body::Body, routing::get};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use levee_testkit::{Redis, within};
use levee_tests::web;
use tokio::sync::oneshot;
use tower_levee::{Connection, HttpCacheLayer};

use crate::support::{STORED, listen};

recipe!("deploys");

/// A process of one release, which serves that release's name.
struct Instance {
    cache: Cache,
    url: String,
    stop: oneshot::Sender<()>,
    server: tokio::task::JoinHandle<Result<(), BoxError>>,
}

impl Instance {
    async fn start(redis: &Redis, release: &'static str) -> Self {
        let cache = build_cache(&redis.url(), release).unwrap();
        let cached = HttpCacheLayer::new(&cache).ttl(Duration::from_secs(3600));
        let app = Router::new().route("/", get(release)).layer(cached);
        let ((listener, url), (stop, stopped)) = (listen().await, oneshot::channel());
        let server = tokio::spawn(serve(listener, app, cache.clone(), async {
            let _ = stopped.await;
        }));
        within("the connection to Redis", cache.ready()).await;
        Self { cache, url, stop, server }
    }

    async fn page(&self) -> web::Answer {
        let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
        let answer = web::get(&client, &self.url, &[("host", "shop.example")]).await;
        self.cache.settle().await;
        answer
    }

    async fn stop(self) -> Result<(), BoxError> {
        self.stop.send(()).unwrap();
        let result = self.server.await.unwrap();
        assert_eq!(self.cache.health().connection, Connection::Closed);
        result
    }
}

#[tokio::test]
async fn releases_keep_their_pages_apart_and_share_their_purges() {
    let redis = Redis::start().await;
    let (old, new) = (Instance::start(&redis, "old").await, Instance::start(&redis, "new").await);
    for _ in 0..2 {
        for (instance, release) in [(&old, "old"), (&new, "new")] {
            let page = instance.page().await;
            assert_eq!((page.text(), page.label()), (release, STORED));
            assert!(instance.page().await.label().starts_with("hit"));
        }
        new.cache.invalidate_path("/").await.unwrap();
    }
    old.stop().await.unwrap();
    new.stop().await.unwrap();
}
