//! Runs the ledger, the flights and the memory tier under loom, which tries the ways in which
//! threads can interleave and the stale values that each atomic load may give.
//!
//! The files under test are the engine's own. They see loom's atomics and locks because
//! `levee_loom` takes the names of the crates that they import those from.

extern crate levee_loom as foldhash;
extern crate levee_loom as moka;
extern crate levee_loom as parking_lot;
extern crate levee_loom as std;

mod flight_checks;
mod ledger_checks;
mod memory_checks;
mod stand_ins;
mod support;
mod upkeep_checks;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use self::engine::{flight, ledger, memory, model};
use self::stand_ins::{config, runtime, telemetry};

#[allow(unused, unexpected_cfgs, reason = "the checks use only a part of each file")]
#[path = "../../../crates/tower-levee-core/src"]
mod engine {
    #[path = "runtime/clock.rs"]
    pub mod clock;
    #[path = "load/flight.rs"]
    pub mod flight;
    #[path = "invalidation/ledger.rs"]
    pub mod ledger;
    pub mod memory;
    pub mod model;
}

/// Makes a test of each function. One that is left out is reported as dead code.
macro_rules! trials {
    ($($check:path,)*) => {
        vec![$(trial(stringify!($check), $check)),*]
    };
}

fn trial(name: &str, check: fn()) -> Trial {
    Trial::test(name, move || {
        loom::model::Builder::new().check(check);
        Ok(())
    })
}

fn main() -> ExitCode {
    let trials = trials![
        flight_checks::one_of_those_who_join_together_leads_and_the_rest_get_its_outcome,
        flight_checks::joining_during_a_landing_gets_the_outcome_or_a_new_flight,
        flight_checks::a_dropped_leader_sends_its_waiters_back_and_one_takes_over,
        flight_checks::a_waiter_who_hangs_up_takes_no_other_with_it,
        flight_checks::joining_during_a_publication_gets_the_head_and_rejoining_gets_the_outcome,
        flight_checks::rejoining_during_a_landing_gets_the_outcome_or_finds_no_flight,
        ledger_checks::a_check_after_a_purge_sees_it_whatever_other_checks_did,
        ledger_checks::a_check_after_a_soft_purge_finds_the_entry_expired_whatever_other_checks_did,
        ledger_checks::passing_an_unrelated_purge_does_not_skip_the_next_one,
        ledger_checks::a_purge_ends_exactly_the_loads_that_began_before_it,
        ledger_checks::purges_at_the_same_time_take_a_position_each,
        memory_checks::no_index_serves_an_entry_after_insert_has_replaced_it,
        memory_checks::no_index_serves_an_entry_after_its_removal,
        memory_checks::threads_that_share_an_index_never_get_a_replaced_entry,
        memory_checks::inserts_at_the_same_time_retire_all_but_the_resident,
        memory_checks::an_insert_that_may_not_replace_never_does,
        memory_checks::removing_an_entry_spares_the_one_that_takes_its_place,
        memory_checks::no_index_keeps_an_entry_after_a_large_insert_evicts_it,
        memory_checks::no_index_serves_an_entry_that_was_evicted_and_then_replaced,
        upkeep_checks::each_upkeep_goes_to_one_hit,
        upkeep_checks::upkeep_that_is_given_back_goes_to_one_more_hit,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
