use std::sync::{Arc, Mutex};

use levee_tests::web::{self, Answer};
use serde_json::{Value, json};

use crate::support::{HIT, STORED, memory_cache};

recipe!("graphql");

const PRICE: &str = "query Price($id: Int!) { product(id: $id) { cents } }";
const REPRICE: &str = "mutation Reprice($id: Int!) { reprice(id: $id) }";

#[derive(Clone)]
struct Schema {
    cache: Cache,
    /// The code of the error that each operation ends with.
    error: Arc<Mutex<Option<&'static str>>>,
}

impl Schema {
    fn new(cache: &Cache) -> Self {
        Self { cache: cache.clone(), error: Arc::default() }
    }

    fn fail_with(&self, code: Option<&'static str>) {
        *self.error.lock().unwrap() = code;
    }

    async fn execute(&self, query: &str, variables: &Value) -> (Value, Vec<String>) {
        let tag = format!("product:{}", variables["id"]);
        if query.contains("reprice") {
            self.cache.invalidate_tag(&tag).await.unwrap();
        }
        let body = match *self.error.lock().unwrap() {
            Some(code) => json!({ "data": null, "errors": [{ "extensions": { "code": code } }] }),
            None => json!({ "data": variables }),
        };
        (body, vec![tag])
    }
}

async fn run(app: &Router, query: &str, id: u64) -> Answer {
    let body = json!({ "query": query, "variables": { "id": id } }).to_string();
    let request = web::request("POST", "/graphql", &[("content-type", "application/json")]);
    web::send(app, request.map(|_| body.into())).await
}

#[tokio::test]
async fn queries_hit_and_a_mutation_ends_only_those_that_read_its_product() {
    let (cache, _) = memory_cache();
    let app = router(&cache, Schema::new(&cache));
    for label in [STORED, HIT] {
        for id in [1, 2] {
            let answer = run(&app, PRICE, id).await;
            assert_eq!(answer.text(), json!({ "data": { "id": id } }).to_string());
            assert_eq!(answer.label(), label);
        }
    }
    let disguised = [format!("# query\n{REPRICE}"), format!("{PRICE} {REPRICE}")];
    for mutation in [REPRICE, REPRICE, &disguised[0], &disguised[1], "{ reprice("] {
        assert_eq!(run(&app, mutation, 1).await.label(), "fwd=method; detail=method");
        assert_eq!(run(&app, PRICE, 1).await.label(), STORED);
        assert_eq!(run(&app, PRICE, 2).await.label(), HIT);
    }
}

#[tokio::test]
async fn an_error_in_a_200_is_not_stored() {
    let (cache, _) = memory_cache();
    let schema = Schema::new(&cache);
    let app = router(&cache, schema.clone());

    schema.fail_with(Some("NOT_FOUND"));
    let answer = run(&app, PRICE, 1).await;
    assert_eq!((answer.status.as_u16(), answer.label()), (200, "fwd=miss; detail=no-store"));

    schema.fail_with(None);
    assert_eq!(run(&app, PRICE, 1).await.text(), r#"{"data":{"id":1}}"#);
    assert_eq!(run(&app, PRICE, 1).await.label(), HIT);
}

#[tokio::test]
async fn the_old_answer_stands_in_for_an_outage_but_not_for_another_error() {
    let (cache, clock) = memory_cache();
    let schema = Schema::new(&cache);
    let app = router(&cache, schema.clone());
    let good = run(&app, PRICE, 1).await;
    clock.advance(Duration::from_secs(61));

    schema.fail_with(Some("UNAVAILABLE"));
    let answer = run(&app, PRICE, 1).await;
    assert_eq!((answer.text(), answer.label()), (good.text(), "fwd=stale; detail=stale-if-error"));

    clock.advance(Duration::from_secs(10));
    schema.fail_with(Some("NOT_FOUND"));
    assert!(run(&app, PRICE, 1).await.text().contains("NOT_FOUND"));
    schema.fail_with(Some("UNAVAILABLE"));
    assert_eq!(run(&app, PRICE, 1).await.status, 503);
}
