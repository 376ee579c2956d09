//! Runs the manual's transcript in a shell, against two instances of the shop.

use levee_testkit::Redis;
use levee_tests::fleet::connected;
use regex::Regex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tower_levee::Cache;

use crate::database::Database;
use crate::shop::{catalogue, layers, parts::Parts};
use crate::{run, shell};

const MANUAL: &str = include_str!("../../../../docs/operating.md");

/// What differs from run to run: a member, a time, a size, and the version of Redis.
const VARIABLE: &str = r"(?m)^[0-9a-f]{16} +\S+ +\d+|(\d+m )?\b\d+s\b|\b\d+m\b|[\d.]+ (ms|B|KiB)\b|(Redis|Valkey) \d[\d.]+";

/// Serves what the shop's `main` does, and gives its URL.
async fn start_shop(redis: &Redis, servers: &mut JoinSet<std::io::Result<()>>) -> String {
    let cache = Cache::builder("shop").redis(redis.url()).redis_timeout(levee_testkit::PATIENCE);
    let cache = connected(cache).await;
    let parts = Parts::new(Database, Some(&cache));
    let shop = catalogue::Shop { database: Database, parts, cache: cache.clone() };
    let pages = layers::cached(catalogue::pages(shop.clone()), &cache);
    let app = layers::exposed(pages.merge(catalogue::edits(shop)), "key");

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    servers.spawn(axum::serve(listener, app.into_make_service()).into_future());
    url
}

fn comparable(text: &str) -> Vec<String> {
    // Here the shop is a module, and not a crate.
    let text = text.replace("levee::shop::", "shop::");
    let text = Regex::new(VARIABLE).unwrap().replace_all(&text, "…");
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let mut lines = Vec::from_iter(text.lines().map(words));
    // Members that have started together can be listed in either order.
    lines.chunk_by_mut(|a, b| a.starts_with('…') && b.starts_with('…')).for_each(<[_]>::sort);
    lines
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_manual_shows_what_happens() {
    let redis =
        Redis::builder().config("maxmemory 64mb\nmaxmemory-policy allkeys-lru").start().await;
    let mut servers = JoinSet::new();
    let a = start_shop(&redis, &mut servers).await;
    let b = start_shop(&redis, &mut servers).await;

    let blocks = MANUAL.split("```console\n").skip(1);
    let transcript = String::from_iter(blocks.map(|block| block.split("```").next().unwrap()));
    let mut script = String::from("set -e -o pipefail\nexec 2>&1\n");
    for line in transcript.lines().filter_map(|line| line.strip_prefix("$ ")) {
        script += &format!("cat <<'END'\n$ {line}\nEND\n{line}\n");
    }
    let mut shell = shell();
    shell.envs([("A", a), ("B", b), ("API_KEY", "key".into()), ("LEVEE_REDIS_URL", redis.url())]);
    let printed = run(shell.arg(script), "").await.success();

    assert!(transcript.contains("$ levee off"));
    assert_eq!(comparable(&printed), comparable(&transcript), "It printed:\n{printed}");
}
