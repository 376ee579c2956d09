use super::*;
use crate::checks::Harm;
use crate::checks::story::Story;

#[test]
fn a_calm_fleet_loads_a_key_once_in_the_first_half_of_its_life() {
    let again = |at| Story::new().load(2, 1, 7, at);
    assert_eq!(again(12).broken_by_loads(), [Rule::LoadedTwice]);
    assert_eq!(again(2260).broken_by_loads(), [Rule::LoadedTwice]);
    assert_eq!(again(2270).broken_by_loads(), []);
    assert_eq!(again(500).trouble(2, Harm::Sharing, 400, 450).broken_by_loads(), []);
    let troubled_later = again(500).trouble(2, Harm::Sharing, 600, 650);
    assert_eq!(troubled_later.broken_by_loads(), [Rule::LoadedTwice]);
    assert_eq!(again(500).change(1, |load| load.product = Product::Failure).broken_by_loads(), []);
}

#[test]
fn a_hit_in_the_last_tenth_of_a_life_starts_a_refresh() {
    let hit = |at| Story::new().read(Some(1), at, false);
    assert_eq!(hit(4500).broken_by_loads(), []);
    assert_eq!(hit(4600).broken_by_loads(), [Rule::NotRefreshed]);
    assert_eq!(hit(4600).load(2, 0, 7, 4601).broken_by_loads(), []);
    assert_eq!(hit(4600).load(2, 0, 7, 5700).broken_by_loads(), [Rule::NotRefreshed]);
}

#[test]
fn a_refresh_waits_for_a_slot_and_gets_the_next_one() {
    let saturated = || Story::new().read(Some(1), 4600, false).load(2, 1, 9, 4595);
    assert_eq!(saturated().broken_by_loads(), [Rule::NotRefreshed]);
    assert_eq!(saturated().load(3, 1, 7, 4605).broken_by_loads(), []);
    assert_eq!(saturated().change(2, |load| load.ended = ms(5700)).broken_by_loads(), []);

    let overtaken = saturated().load(3, 1, 11, 4605).load(4, 1, 7, 4615);
    let overtaken = overtaken.change(3, |load| load.has_caller = true);
    let overtaken = overtaken.change(4, |load| load.hit_at = Some(ms(4601)));
    assert_eq!(overtaken.broken_by_loads(), [Rule::RefreshOvertaken]);
}

#[test]
fn an_instance_keeps_to_its_limit_whatever_its_loads_give() {
    let third = |instance| Story::new().load(2, 0, 1, 11).load(3, instance, 2, 12);
    for product in [Product::Private, Product::Rejected, Product::Part, Product::Cancelled] {
        let story = third(0).change(3, |load| load.product = product);
        assert_eq!(story.broken_by_loads(), [Rule::OriginLimit]);
    }
    assert_eq!(third(1).broken_by_loads(), []);
    assert_eq!(third(0).change(3, |load| load.caller = Caller::Cookie(1)).broken_by_loads(), []);
}

#[test]
fn only_a_route_that_has_never_had_an_entry_is_free_of_the_limit() {
    let crowd = |key, before| {
        let times = [30, 50, 70].into_iter().take(before).chain([100, 101, 102]);
        let story = times.fold(Story::new(), |story, at| {
            story.load(at, 0, key, at).change(at, |load| load.product = Product::Private)
        });
        story.broken_by_loads()
    };
    assert_eq!(crowd(2, 3), []);
    assert_eq!(crowd(2, 2), [Rule::OriginLimit]);
    assert_eq!(crowd(1, 3), [Rule::OriginLimit]);
}

#[test]
fn an_instance_loads_a_key_once_at_a_time_unless_it_could_not_be_shared() {
    let twins = |product, at| {
        let story = Story::new().load(2, 0, 1, 30).load(3, 0, 1, at).load(4, 0, 1, at + 1);
        story.change(2, |load| load.product = product).broken_by_loads()
    };
    assert_eq!(twins(Product::Cacheable, 100), [Rule::NotCollapsed]);
    assert_eq!(twins(Product::Private, 5000), []);
    assert_eq!(twins(Product::Private, 20_000), [Rule::NotCollapsed]);
    assert_eq!(twins(Product::Rejected, 40), []);
    assert_eq!(twins(Product::Rejected, 5000), [Rule::NotCollapsed]);
}

#[test]
fn only_the_origin_makes_a_request_fail() {
    let failed = |answer| Story::new().load(2, 0, 2, 90).answer(Some(0), 1, 100, answer);
    for answer in [Answer::Nothing, Answer::Overloaded, Answer::TimedOut] {
        assert_eq!(failed(answer).broken_by_loads(), [Rule::Failed]);
    }
    let failing =
        failed(Answer::Nothing).change(2, |load| (load.key, load.product) = (1, Product::Failure));
    assert_eq!(failing.broken_by_loads(), []);
    assert_eq!(failed(Answer::Overloaded).load(3, 0, 3, 95).broken_by_loads(), []);
    let hung = Story::new().load(2, 0, 1, 90).change(2, |load| load.ended = ms(40_000));
    assert_eq!(hung.answer(Some(0), 1, 30_090, Answer::TimedOut).broken_by_loads(), []);
}

#[test]
fn an_instance_that_holds_a_live_copy_refuses_no_request_for_it() {
    let refused = |instance, at| {
        let story = Story::new().answer(Some(instance), 7, at, Answer::Overloaded);
        story.broken_by_loads().contains(&Rule::CopyWasted)
    };
    assert_eq!([refused(0, 100), refused(1, 100), refused(0, 4600)], [true, false, false]);
}

#[test]
fn a_batch_takes_one_slot_and_a_load_lends_its_slot_to_one_part() {
    let three = || Story::new().load(2, 0, 2, 100).load(3, 0, 4, 101).load(4, 0, 6, 102);
    let batch = three().change(2, |it| it.batch = Some(2)).change(3, |it| it.batch = Some(2));
    assert_eq!(batch.broken_by_loads(), []);
    let nested = || three().change(3, |it| it.outer = Some(2));
    assert_eq!(nested().broken_by_loads(), []);
    let siblings = nested().load(5, 0, 8, 103).change(5, |it| it.outer = Some(2));
    assert_eq!(siblings.broken_by_loads(), [Rule::OriginLimit]);
}

#[test]
fn a_load_waits_for_its_parts_only_while_some_load_works() {
    let waiting = || {
        let wait = |it: &mut Load| (it.waited, it.ended) = (Some(ms(100)..ms(20_000)), ms(20_000));
        Story::new().load(2, 0, 2, 100).change(2, wait)
    };
    assert_eq!(waiting().broken_by_loads(), [Rule::Deadlocked]);
    let slow_part = waiting().load(3, 1, 4, 100).change(3, |it| it.ended = ms(19_000));
    assert_eq!(slow_part.broken_by_loads(), []);
}
