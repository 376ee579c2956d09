use std::{
    io::{BufRead, BufReader, Write},
    iter,
    net::TcpListener,
    sync::mpsc,
};

use super::*;

/// Sends three reads, all due `late` ago, down one connection. The server gives `responses` and
/// hangs up if asked for more. It answers nothing until the whole plan has been offered, so a
/// generator that waited for a response would never end.
fn drive(late: Duration, responses: &'static [&str]) -> Result<Vec<Outcome>> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let connection = Connection::open(listener.local_addr()?, "key")?;
    let (mut stream, _) = listener.accept()?;
    let (offered, all_offered) = mpsc::channel();
    thread::spawn(move || {
        all_offered.recv().unwrap();
        let lines = BufReader::new(stream.try_clone().unwrap()).lines();
        let requests = lines.map_while(Result::ok).filter(String::is_empty);
        for (_, response) in requests.zip(responses) {
            let response = format!("HTTP/1.1 {response}\r\ncontent-length: 2\r\n\r\nok");
            stream.write_all(response.as_bytes()).unwrap();
        }
    });

    let end_of_plan = iter::from_fn(|| offered.send(()).ok().and(None));
    let (due, call) = (Duration::ZERO, Call::Product(1));
    let plan = iter::repeat_n(Planned { due, call }, 3).chain(end_of_plan);
    Ok(run(&[vec![connection]], plan, Instant::now() - late)?.outcomes)
}

#[test]
fn latency_counts_from_the_due_time_and_overdue_requests_are_dropped() {
    let outcomes = drive(PATIENCE * 2, &["200 OK"]).unwrap();
    let ends: Vec<_> = outcomes.iter().map(|outcome| outcome.end).collect();
    assert_eq!(ends, [End::Answered, End::Dropped, End::Dropped]);
    assert!(outcomes.iter().all(|outcome| outcome.latency >= PATIENCE * 2));
}

#[test]
fn a_503_is_a_rejection() {
    let outcomes = drive(PATIENCE * 2, &["503 Service Unavailable"]).unwrap();
    assert_eq!(outcomes[0].end, End::Rejected);
}

#[test]
fn a_server_that_hangs_up_fails_the_run() {
    let failure = drive(Duration::ZERO, &[]).err().unwrap();
    assert_eq!(failure.to_string(), "the shop closed a connection");
}
