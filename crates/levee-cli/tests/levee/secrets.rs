//! What must not reach a terminal: passwords, and text that it would obey.

use levee_testkit::{Origin, Redis};
use levee_tests::fleet::{connected, patient};

use crate::{LEVEE, command, levee, read, run};

#[tokio::test]
async fn no_mistake_prints_the_password() {
    let redis = Redis::builder().config("requirepass other").start().await;
    let url = redis.url_as("", "hunter");
    for (args, status) in [
        ("--help", 0),
        ("purge --help", 0),
        ("", 2),
        ("fleet", 1),
        ("doctor", 1),
        ("--json purge --all", 1),
        ("URL fleet", 2),
        ("hunter", 2),
        ("fleet URL", 2),
        ("help URL", 2),
        ("--redisURL fleet", 2),
        ("--reddis=URL fleet", 2),
        ("--json=URL fleet", 2),
        ("-a hunter fleet", 2),
        ("--namespace URL fleet", 2),
        ("--timeout 1hunter fleet", 2),
        ("top -n URL", 2),
        ("purge --stdin URL", 2),
        ("--tls-ca URL fleet", 2),
        ("--redis redis://:hunter/x@127.0.0.1 fleet", 2),
        ("--redis :hunter@127.0.0.1 fleet", 2),
    ] {
        let mut levee = command(LEVEE);
        levee.envs([("LEVEE_REDIS_URL", &*url), ("LEVEE_NAMESPACE", "test")]);
        let ran = run(levee.args(args.replace("URL", &url).split_whitespace()), "").await;
        assert!(ran.status == status && !format!("{ran:?}").contains("hunter"), "{args}: {ran:?}");
    }
}

#[tokio::test]
async fn the_url_comes_from_the_environment_and_has_no_default() {
    let redis = Redis::start().await;
    let _member = connected(patient(redis.url())).await;
    let args = ["fleet", "--namespace", "test"];
    run(command(LEVEE).args(args).env("REDIS_URL", redis.url()), "").await.success();
    let ran = run(command(LEVEE).args(args), "").await;
    assert!(ran.status == 2 && ran.err.contains("LEVEE_REDIS_URL"), "{ran:?}");
}

#[tokio::test]
async fn text_from_requests_stays_text() {
    const KEY: &str = "thé\x1b[2J\u{9b}\x7f\r\n\t\u{202e}\u{2066}\u{e0041}";
    let redis = Redis::start().await;
    let cache = connected(patient(redis.url()).release(KEY)).await;
    read(&cache, KEY, &Origin::new()).await;
    for args in ["top".into(), "fleet".into(), format!("inspect --key {KEY}")] {
        let text = levee(&redis.url(), &args).await.success();
        assert!(text.contains(r"thé\u{1b}[2J\u{9b}\u{7f}\r\n\t\u{202e}"), "{text}");
        let json = levee(&redis.url(), &format!("--json {args}")).await.success();
        let is_plain = |it: char| it.is_ascii_graphic() || " \né".contains(it);
        assert!(text.chars().chain(json.chars()).all(is_plain), "{text:?} {json:?}");
    }
    let top = levee(&redis.url(), "top --json").await.json();
    assert_eq!(top["found"]["most_missed"][0]["key"]["name"], KEY);
}
