//! Runs the shell script of the recipe for purging from another language.

use levee_testkit::{PATIENCE, Redis};
use levee_tests::fleet::{MINUTE, connected};
use tower_levee::{Cache, CachePolicy};

use crate::{Ran, run, shell};

const RECIPE: &str = include_str!("../../../../docs/recipes/purging.md");

/// Stands in for a database whose category 7 has products 70 and 71.
const PSQL: &str = "psql() { [[ $2 != *RETURNING* ]] || printf 'product:%s\\n' 70 71; }";

fn block(language: &str) -> &'static str {
    let (_, rest) = RECIPE.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

async fn run_script(redis: &Redis) -> Ran {
    run(shell().env("LEVEE_REDIS_URL", redis.url()).arg(format!("{PSQL}\n{}", block("sh"))), "")
        .await
}

#[tokio::test]
async fn the_script_purges_what_it_wrote_and_fails_without_redis() {
    let redis = Redis::start().await;
    let cache = connected(Cache::builder("shop").redis(redis.url()).redis_timeout(PATIENCE)).await;
    let tags = ["product:42", "product:43", "product:70", "product:71"];
    for tag in tags {
        cache.set(tag, CachePolicy::from(MINUTE).tag(tag), 450_u32).await.unwrap();
    }

    let printed = run_script(&redis).await.success();
    assert_eq!(printed, format!("Purged 1 tag on 1 instance.\n{}", block("json")));
    for tag in tags {
        assert_eq!(cache.get::<u32>(tag).await.is_some(), tag == "product:43", "{tag}");
    }

    redis.kill();
    run_script(&redis).await.assert_fails_with("check that Redis is running");
}
