//! A key has one leader at a time, and every waiter hears how its flight ended.

use std::sync::Arc;

use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;

use crate::flight::{Flight, Flights, Role};
use crate::support::{Thread, key, spawn};

type Outcome = &'static str;

fn join(flights: &Flights<Outcome>) -> Role<Outcome> {
    flights.join(&key())
}

fn lead(flights: &Flights<Outcome>) -> Flight<Outcome> {
    let Role::Leader(flight) = join(flights) else { panic!("a flight that ended holds the key") };
    flight
}

fn wait(flights: &Flights<Outcome>) -> Receiver<Outcome> {
    let Role::Waiter(waiter) = join(flights) else { panic!("the key has a second leader") };
    waiter
}

/// Lands the one flight that these roles lead, if any, and gives what each of their waiters hears.
fn land(
    roles: impl IntoIterator<Item = Role<Outcome>>,
    outcome: Outcome,
) -> Vec<Result<Outcome, TryRecvError>> {
    let (mut leaders, mut waiters) = (Vec::new(), Vec::new());
    for role in roles {
        match role {
            Role::Leader(flight) => leaders.push(flight),
            Role::Waiter(waiter) => waiters.push(waiter),
        }
    }
    assert!(leaders.len() <= 1, "the key has {} leaders", leaders.len());
    leaders.into_iter().for_each(|mut flight| flight.land(&outcome));
    waiters.iter_mut().map(Receiver::try_recv).collect()
}

pub fn one_of_those_who_join_together_leads_and_the_rest_get_its_outcome() {
    let flights = Arc::new(Flights::new());
    let roles = [(); 3].map(|()| spawn(&flights, join)).map(Thread::join);
    assert_eq!(land(roles, "loaded"), [Ok("loaded"), Ok("loaded")]);
    lead(&flights);
}

pub fn joining_during_a_landing_gets_the_outcome_or_a_new_flight() {
    let flights = Arc::new(Flights::new());
    let (mut flight, mut early) = (lead(&flights), wait(&flights));
    let late = [(); 2].map(|()| spawn(&flights, join));

    flight.land(&"first");
    assert_eq!(early.try_recv(), Ok("first"));
    let heard = land(late.map(Thread::join), "second");
    assert!(
        matches!(heard[..], [Ok("first"), Ok("first")] | [Ok(_)]),
        "a waiter is lost: {heard:?}"
    );
    lead(&flights);
}

pub fn a_dropped_leader_sends_its_waiters_back_and_one_takes_over() {
    let flights = Arc::new(Flights::new());
    let flight = lead(&flights);
    let requests = [(); 2].map(|()| spawn(&flights, join));

    drop(flight);
    let roles = requests.map(Thread::join).map(|mut role| {
        let is_sent_back = match &mut role {
            Role::Waiter(waiter) => waiter.try_recv() == Err(TryRecvError::Closed),
            Role::Leader(_) => false,
        };
        if is_sent_back { join(&flights) } else { role }
    });
    assert_eq!(land(roles, "second"), [Ok("second")]);
}

pub fn a_waiter_who_hangs_up_takes_no_other_with_it() {
    let flights = Arc::new(Flights::new());
    let mut flight = lead(&flights);
    let impatient = spawn(&flights, |flights| (0..2).for_each(|_| drop(wait(flights))));

    // Enough join to fill the list, which is when it is cleared of those who hung up.
    let mut waiters = [(); 4].map(|()| wait(&flights));
    impatient.join();
    flight.land(&"loaded");
    assert_eq!(waiters.each_mut().map(Receiver::try_recv), [const { Ok("loaded") }; 4]);
}

pub fn joining_during_a_publication_gets_the_head_and_rejoining_gets_the_outcome() {
    let flights = Arc::new(Flights::new());
    let mut flight = lead(&flights);
    let waiters = [(); 2].map(|()| spawn(&flights, wait));

    flight.publish("head");
    assert_eq!(waiters.map(|waiter| waiter.join().try_recv()), [Ok("head"), Ok("head")]);
    let mut rest = flights.rejoin(&key()).expect("the flight has not landed");
    assert_eq!(rest.try_recv(), Err(TryRecvError::Empty));
    flight.land(&"whole");
    assert_eq!(rest.try_recv(), Ok("whole"));
}

pub fn rejoining_during_a_landing_gets_the_outcome_or_finds_no_flight() {
    let flights = Arc::new(Flights::new());
    let mut flight = lead(&flights);
    flight.publish("head");
    let rejoining = spawn(&flights, |flights| flights.rejoin(&key()));

    flight.land(&"whole");
    if let Some(mut rest) = rejoining.join() {
        assert_eq!(rest.try_recv(), Ok("whole"));
    }
    // The next flight has nothing of what this one published.
    let _next = lead(&flights);
    assert_eq!(wait(&flights).try_recv(), Err(TryRecvError::Empty));
}
