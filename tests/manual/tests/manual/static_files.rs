use std::fs;

use levee_tests::web;
use tempfile::TempDir;
use tower_levee::Clock;

use crate::support::{HIT, STORED};

recipe!("static-files");

fn site(files: &[(&str, &[u8])]) -> (Router, TempDir, Clock) {
    let (directory, clock) = (TempDir::new().unwrap(), Clock::new());
    for (name, content) in files {
        fs::write(directory.path().join(name), content).unwrap();
    }
    let cache = file_cache().clock(clock.clone()).build().unwrap();
    (assets(directory.path(), &cache), directory, clock)
}

#[tokio::test]
async fn one_entry_answers_every_visitor_and_every_kind_of_request() {
    let (site, directory, clock) = site(&[("app.js", b"let tea;")]);
    let first = web::get(&site, "/assets/app.js", &[]).await;
    assert_eq!((first.text(), first.label()), ("let tea;", STORED));
    fs::write(directory.path().join("app.js"), "let coffee;").unwrap();

    for (method, header, status, text) in [
        ("GET", ("cookie", "sid=1"), 200, "let tea;"),
        ("GET", ("authorization", "Bearer 1"), 200, "let tea;"),
        ("GET", ("accept-language", "nb"), 200, "let tea;"),
        ("GET", ("range", "bytes=4-6"), 206, "tea"),
        ("GET", ("if-none-match", first.header("etag").unwrap()), 304, ""),
        ("HEAD", ("accept", "*/*"), 200, ""),
    ] {
        let answer = web::send(&site, web::request(method, "/assets/app.js?v=2", &[header])).await;
        assert_eq!((answer.status.as_u16(), answer.text(), answer.label()), (status, text, HIT));
    }

    clock.advance(Duration::from_secs(60));
    assert_eq!(web::get(&site, "/assets/app.js", &[]).await.text(), "let coffee;");
}

#[tokio::test]
async fn each_client_gets_a_coding_that_it_can_read() {
    let (site, _directory, _) = site(&[("app.js", b"plain"), ("app.js.gz", b"packed")]);
    for label in [STORED, HIT] {
        for (codings, text) in [("identity", "plain"), ("gzip, br", "packed")] {
            let answer = web::get(&site, "/assets/app.js", &[("accept-encoding", codings)]).await;
            assert_eq!((answer.text(), answer.label()), (text, label));
        }
    }
}

#[tokio::test]
async fn a_file_is_stored_up_to_the_entry_limit_and_streamed_past_it() {
    let film = vec![7; (1 << 20) + 1];
    let (site, _directory, _) = site(&[("film", &film), ("clip", &film[..500_000])]);
    for clip_label in [STORED, HIT] {
        let answer = web::get(&site, "/assets/film", &[]).await;
        assert_eq!((answer.body.len(), answer.label()), (film.len(), "fwd=miss; detail=too-large"));
        let answer = web::get(&site, "/assets/clip", &[]).await;
        assert_eq!((answer.body.len(), answer.label()), (500_000, clip_label));
    }
}
