//! Deadlines, the load timeout and the origin limit, as a gRPC client meets them.

use std::time::Duration;

use levee_grpc_example::proto::catalog_client::CatalogClient;
use levee_grpc_example::proto::catalog_server::Catalog;
use levee_testkit::{Mode, Origin, eventually, within};
use tonic::{Code, Request};
use tower_levee::Clock;

use crate::local;
use crate::rpc::{Place, Shop, call, layer, price, product};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn a_refresh_outlives_the_deadline_of_the_call_that_started_it() {
    for place in Place::ALL {
        let (clock, origin) = (Clock::new(), Origin::new());
        let cache = local().clock(clock.clone()).build().unwrap();
        let inner = Shop::of(&origin);
        let shop = Shop::new(move |request| {
            assert!(!request.metadata().contains_key("grpc-timeout"));
            let inner = inner.clone();
            async move { inner.get_product(request).await }
        });
        let client = CatalogClient::new(place.connect(layer(&cache), shop.server()));
        assert_eq!(price(&client, &[]).await, Ok(1));

        origin.bump();
        clock.advance(55 * SECOND);
        let refresh = origin.hold_next(1);
        // On a busy machine the deadline may pass before the hit is answered, or even asked for.
        eventually("a call with a deadline starts the refresh", async || {
            let _ = price(&client, &[("grpc-timeout", "100m")]).await;
            refresh.count() == 1
        })
        .await;
        tokio::time::sleep(Duration::from_millis(150)).await;
        refresh.release();
        cache.settle().await;
        assert_eq!((price(&client, &[]).await, origin.calls()), (Ok(2), 2), "{place:?}");
    }
}

#[tokio::test]
async fn a_deadline_ends_its_own_call_and_not_the_load() {
    for place in Place::ALL {
        let (cache, origin) = (local().build().unwrap(), Origin::new());
        let client = CatalogClient::new(place.connect(layer(&cache), Shop::of(&origin).server()));
        let load = origin.hold_all();
        // First as the leader, and then as a waiter.
        let mut late = 0;
        while late < 2 {
            let code =
                within("the deadline passes", price(&client, &[("grpc-timeout", "50m")])).await;
            // tonic has a timer of its own, which says CANCELLED.
            assert!(matches!(code, Err(Code::DeadlineExceeded | Code::Cancelled)), "{code:?}");
            late += load.count();
        }
        load.release();
        assert_eq!((price(&client, &[]).await, origin.calls()), (Ok(1), 1), "{place:?}");
    }
}

#[tokio::test]
async fn overload_is_unavailable_and_a_timeout_is_deadline_exceeded() {
    let origin = Origin::new();
    origin.set_mode(Mode::Hang);
    let full = local().max_loads(1).origin_wait(Duration::ZERO).build().unwrap();
    let client = Shop::of(&origin).behind(layer(&full));
    let _running = tokio::spawn(price(&client, &[]));
    origin.entered(1).await;
    let refused = within("the call is refused", call(&client, Request::new(product(2)))).await;
    assert_eq!((refused.unwrap_err().code(), origin.calls()), (Code::Unavailable, 1));

    let hasty = local().load_timeout(SECOND / 10).build().unwrap();
    let client = Shop::of(&origin).behind(layer(&hasty));
    // In one task, so that the second call joins the flight before it can time out.
    let calls = [price(&client, &[]), price(&client, &[])];
    let (waiter, _, _leader) =
        within("the waiter gives up", futures_util::future::select_all(calls)).await;
    assert_eq!(waiter, Err(Code::DeadlineExceeded));
}
