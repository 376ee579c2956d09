use std::time::Duration;

use levee_testkit::{Logs, Mode, Origin, OriginError, eventually};
use tokio::time::Instant;

#[tokio::test]
async fn holds_take_only_the_calls_that_they_were_set_for() {
    let origin = Origin::with_value("body");
    let (third, next_two) = (origin.hold_call(3), origin.hold_next(2));
    let calls: Vec<_> = (0..3).map(|_| tokio::spawn(origin.call())).collect();
    next_two.reached_by(2).await;
    assert_eq!(third.reached().await, 3);
    assert_eq!(origin.call().await, Ok("body"));

    next_two.release();
    eventually("two calls end", async || origin.running() == 1).await;
    third.release();
    for call in calls {
        assert_eq!(call.await.unwrap(), Ok("body"));
    }
    assert_eq!((origin.calls(), origin.peak()), (4, 4));
}

#[tokio::test(start_paused = true)]
async fn a_call_stops_running_however_it_ends() {
    let origin = Origin::new();
    origin.set_mode(Mode::Fail);
    origin.set_delay(Duration::from_secs(7));
    let start = Instant::now();
    assert_eq!(origin.call().await, Err(OriginError));
    assert_eq!(start.elapsed(), Duration::from_secs(7));

    origin.set_mode(Mode::Panic);
    assert!(tokio::spawn(origin.call()).await.unwrap_err().is_panic());

    origin.set_mode(Mode::Hang);
    let hanging = tokio::spawn(origin.call());
    origin.entered(3).await;
    hanging.abort();
    origin.idle().await;
    assert_eq!(origin.peak(), 1);
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "waiting until the origin is called")]
async fn a_condition_that_never_holds_is_named() {
    let origin = Origin::new();
    eventually("the origin is called", async || origin.calls() > 0).await;
}

#[tokio::test]
async fn logs_come_from_this_tests_tasks_and_no_other_thread() {
    let log = |from| tracing::debug!(from);
    let logs = Logs::capture();
    std::thread::spawn(move || log("thread")).join().unwrap();
    tokio::spawn(async move { log("task") }).await.unwrap();
    assert_eq!((logs.count("\"task\""), logs.count("\"thread\"")), (1, 0));
}
