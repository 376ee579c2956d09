//! One heartbeat confirms all of an instance's copies, however seldom each is read.

use std::time::Duration;

use levee_testkit::eventually;
use levee_tests::checker::Topology;
use levee_tests::site::{FROM_MEMORY, FROM_REDIS, version};
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand::{SeedableRng, rngs::StdRng};

use crate::on_both_topologies;
use crate::stage::{COUNTER, Stage};

on_both_topologies! {
    warm_entries_are_all_read_from_memory,
}

const PAGES: usize = 2000;

async fn warm_entries_are_all_read_from_memory(topology: Topology) {
    let stage = Stage::start(topology).await;
    stage.origin.set_cache_control("max-age=600");
    let actor = || stage.actor_with(|builder| builder.memory_ttl(Duration::from_secs(3)));
    let actors = [actor().await, actor().await];
    for actor in &actors {
        actor.proxy.stop_recording();
        for page in 0..PAGES {
            actor.get(&format!("/{page}")).await;
        }
        actor.settled().await;
    }

    let zipf = WeightedIndex::new((1..=PAGES).map(|rank| 1.0 / rank as f64)).unwrap();
    let mut rng = StdRng::seed_from_u64(1);
    for second in 1..=30 {
        stage.clock.advance(Duration::from_secs(1));
        for actor in &actors {
            actor.settled().await;
            for _ in 0..100 {
                let answer = actor.get(&format!("/{}", zipf.sample(&mut rng))).await;
                assert_eq!(answer.label(), FROM_MEMORY, "after {second} s");
            }
        }
    }
    assert_eq!(stage.origin.calls(), PAGES);
}

#[tokio::test]
async fn a_hot_entry_visits_redis_about_ten_times_in_its_life() {
    let stage = Stage::start(Topology::Standalone).await;
    stage.origin.set_cache_control("max-age=300");
    let actor = stage.actor_with(|builder| builder.memory_ttl(Duration::from_secs(30))).await;
    actor.visit("/hot").await;
    actor.proxy.reset_record();
    for _ in 0..50 {
        stage.clock.advance(Duration::from_secs(5));
        assert_eq!(actor.visit("/hot").await.label(), FROM_MEMORY);
    }
    let visits = actor.proxy.count(|command| command.mentions("levee:test:e1"));
    assert!((7..=10).contains(&visits), "{visits}");
    assert_eq!(stage.origin.calls(), 1);
}

#[tokio::test]
async fn an_entry_that_is_loaded_again_early_replaces_the_other_instances_copies() {
    let stage = Stage::start(Topology::Standalone).await;
    stage.origin.set_cache_control("max-age=3600");
    let (loader, other) = (stage.actor().await, stage.actor().await);
    for actor in [&loader, &other] {
        actor.visit("/item").await;
    }
    let entry = stage.bus().await.keys("levee:test:e1*").await;
    stage.command(&["DEL", &entry[0]]).await;
    stage.origin.bump();
    // The loader's visit finds the entry evicted. The other instance is not asked until then.
    stage.clock.advance(Duration::from_secs(460));
    let counter = stage.command(&["GET", COUNTER]).await;
    loader.visit("/item").await;
    let is_announced = async || stage.command(&["GET", COUNTER]).await.text() != counter.text();
    eventually("the new entry is announced", is_announced).await;
    loader.invalidate_tag("a barrier").await.unwrap();

    let answers = [loader.get("/item").await, other.get("/item").await];
    let answers = answers.each_ref().map(|answer| (version(answer), answer.label()));
    assert_eq!(answers, [(2, FROM_MEMORY), (2, FROM_REDIS)]);
}
