use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use levee_testkit::Redis;
use levee_tests::fleet::{instances, patient, settle};
use levee_tests::web::{self, Answer};

use crate::support::{HIT, REDIS_HIT, STORED, memory_cache};

recipe!("extractor-auth");

#[derive(Clone)]
struct Db(Arc<Mutex<HashMap<String, Login>>>);

impl Db {
    /// Alice has token 1 and Bob token 2.
    fn new(time_left: Duration) -> Self {
        let tokens = [(1, "alice"), (2, "bob")].map(|(token_id, user)| {
            (format!("secret-{token_id}"), Login { user: user.into(), token_id, time_left })
        });
        Self(Arc::new(Mutex::new(tokens.into())))
    }

    async fn find_token(&self, token: &str) -> Option<Login> {
        self.0.lock().unwrap().get(token).cloned()
    }

    async fn delete_token(&self, id: u64) {
        self.0.lock().unwrap().retain(|_, login| login.token_id != id);
    }
}

async fn ask(app: &App, token: &str) -> Answer {
    web::get(&router(app.clone()), "/me", &[("authorization", &format!("Bearer {token}"))]).await
}

#[tokio::test]
async fn a_revoked_token_loses_its_pages_on_every_instance() {
    let redis = Redis::start().await;
    let caches = instances(2, patient(redis.url())).await;
    let db = Db::new(Duration::from_secs(3600));
    let [here, there] = [0, 1].map(|n| App { cache: caches[n].clone(), db: db.clone() });

    for (app, label) in [(&here, STORED), (&there, REDIS_HIT), (&there, HIT)] {
        for (token, text) in [("secret-1", "You are alice"), ("secret-2", "You are bob")] {
            let answer = ask(app, token).await;
            assert_eq!((answer.text(), answer.label()), (text, label));
        }
        assert_eq!(ask(app, "wrong").await.status, 401);
        assert_eq!(web::get(&router(app.clone()), "/me", &[]).await.status, 401);
        settle(&caches).await;
    }

    revoke(&here, 1).await.unwrap();
    for app in [&there, &here] {
        assert_eq!(ask(app, "secret-1").await.status, 401);
        assert_eq!(ask(app, "secret-2").await.label(), HIT);
    }
}

#[tokio::test]
async fn a_page_ends_when_its_token_expires() {
    let (cache, clock) = memory_cache();
    let app = App { cache, db: Db::new(Duration::from_secs(20)) };
    ask(&app, "secret-1").await;

    // Only the database knows that the token is gone, and the page's own TTL has 40 s to run.
    app.db.delete_token(1).await;
    assert_eq!(ask(&app, "secret-1").await.label(), HIT);
    clock.advance(Duration::from_secs(20));
    assert_eq!(ask(&app, "secret-1").await.status, 401);
}
