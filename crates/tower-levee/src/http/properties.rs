//! Seeded property tests of the parsers: against what the input was made from, and on junk.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, ETAG, IF_NONE_MATCH, USER_AGENT, VARY};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use tower_levee_core::CachePolicy;

use super::body::FullBody;
use super::entry::StoredResponse;
use super::entry::format::{self, StoredParts};
use super::fuzzing;
use super::rules::conditional::Validators;
use super::rules::directives::Directives;
use super::rules::encoding::Codings;
use super::rules::field::{date, members, number};
use super::rules::range::{Selection, select};
use super::rules::tags;
use super::rules::vary::{Variant, selectors};

/// What junk is made of, separated by `|`.
const WORDS: &str = "max-age=|s-maxage=|stale-if-error=|private|no-store|no-cache|public|bytes=|\
    gzip|identity|;q=|W/|Sun, 06 Nov 1994 08:49:37 GMT|http://|../|0|7|18446744073709551616|\
    -|*|=|,|;| |\"|\\|%|é";

fn for_each_seed(property: impl Fn(&mut StdRng)) {
    for seed in 0..1000 {
        property(&mut StdRng::seed_from_u64(seed));
    }
}

fn pick<'a>(rng: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(rng).unwrap()
}

fn some<'a>(rng: &mut StdRng, choices: &[&'a str]) -> Vec<&'a str> {
    let mut chosen: Vec<_> = choices.iter().copied().filter(|_| rng.random()).collect();
    chosen.shuffle(rng);
    chosen
}

fn any_case(rng: &mut StdRng, text: &str) -> String {
    let letter =
        |c: char| if rng.random() { c.to_ascii_uppercase() } else { c.to_ascii_lowercase() };
    text.chars().map(letter).collect()
}

/// A list with random spacing, empty members and breaks between lines.
fn spell(rng: &mut StdRng, name: HeaderName, list: &[impl AsRef<str>]) -> HeaderMap {
    let separated = |member| format!("{member}{}", pick(rng, &[",", ", ", " ,\t", ",,", "\n"]));
    let text: String = list.iter().map(AsRef::as_ref).map(separated).collect();
    text.split('\n').map(|line| (name.clone(), line.as_bytes().try_into().unwrap())).collect()
}

#[test]
fn a_list_has_the_same_members_however_it_is_spelled() {
    for_each_seed(|rng| {
        let list = some(rng, &["a", "b=1", "\"c, d\"", "e=\"\\\",\"", "f=\"\\\\\"", "g h"]);
        let headers = spell(rng, VARY, &list);
        assert!(
            members(&headers, &VARY).eq(list.iter().map(|member| member.as_bytes())),
            "{headers:?}"
        );
    });
}

#[test]
fn a_number_saturates_and_takes_only_digits() {
    for_each_seed(|rng| {
        let value = rng.random::<u128>() >> rng.random_range(0..128);
        let mut text = format!("{value:0width$}", width = rng.random_range(0..45));
        assert_eq!(number(text.as_bytes()), Some(value.try_into().unwrap_or(u64::MAX)));
        text.insert_str(rng.random_range(0..=text.len()), pick(rng, &["-", "+", ".", " ", "a"]));
        assert_eq!(number(text.as_bytes()), None, "{text}");
    });
}

#[test]
fn a_date_is_read_in_any_letter_case() {
    for_each_seed(|rng| {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(rng.random_range(0..1 << 37));
        let text = any_case(rng, &httpdate::fmt_http_date(time));
        assert_eq!(date(&text.parse().unwrap()), Some(time), "{text}");
    });
}

#[test]
fn directives_mean_the_same_however_they_are_spelled() {
    for_each_seed(|rng| {
        let seconds = rng.random_range(0..1 << 40);
        let max_age = format!("max-age={seconds}");
        let list =
            some(rng, &[&max_age, "private", "no-store", "public", "x=\"no-cache, s-maxage=1\""]);
        let expected = Directives {
            max_age: list.contains(&&*max_age).then_some(Duration::from_secs(seconds)),
            private: list.contains(&"private"),
            no_store: list.contains(&"no-store"),
            public: list.contains(&"public"),
            ..Directives::default()
        };
        let spelled: Vec<_> = list.iter().map(|directive| any_case(rng, directive)).collect();
        assert_eq!(Directives::of(&spell(rng, CACHE_CONTROL, &spelled)), expected, "{spelled:?}");

        let targeted = one("cdn-cache-control", &spelled.join(", "));
        assert_eq!(Directives::targeted(&targeted), (!list.is_empty()).then_some(expected));
    });
}

fn one(name: &'static str, value: &str) -> HeaderMap {
    HeaderMap::from_iter([(HeaderName::from_static(name), value.parse().unwrap())])
}

#[test]
fn a_range_selects_the_bytes_that_it_names() {
    for_each_seed(|rng| {
        let (len, a, b) =
            (rng.random_range(1..9), rng.random_range(0..12), rng.random_range(0..12));
        type Selects<'a> = &'a dyn Fn(&usize) -> bool;
        let forms: [(_, Selects<'_>); 3] = [
            (format!("{a}-{}", a + b), &|at| (a..=a + b).contains(at)),
            (format!("{a}-"), &|at| *at >= a),
            (format!("-{a}"), &|at| len - at <= a),
        ];
        for (range, is_named) in forms {
            let selected = match select(any_case(rng, &format!("bytes={range}")).as_bytes(), len) {
                Selection::Part(range) => range,
                Selection::Unsatisfiable => 0..0,
                Selection::Whole => panic!("{range} is well formed"),
            };
            assert!(selected.eq((0..len).filter(is_named)), "{range} of {len}");
        }
    });
}

#[test]
fn a_coding_is_accepted_if_it_or_the_wildcard_has_weight() {
    for_each_seed(|rng| {
        let listed = some(rng, &["gzip", "br", "zstd", "*", "novel"]);
        let weighed: Vec<_> = listed.into_iter().map(|name| (name, rng.random::<bool>())).collect();
        let member = |&(name, has_weight): &(&str, bool)| {
            let weights =
                if has_weight { ["", ";q=1", " ; q=0.001"] } else { [";q=0", "; q=0.0", ";q=x"] };
            let member = format!("{name}{}", pick(rng, &weights));
            any_case(rng, &member)
        };
        let line = weighed.iter().map(member).collect::<Vec<_>>().join(", ");
        let weight = |wanted| weighed.iter().find(|(name, _)| *name == wanted).map(|found| found.1);
        for name in ["gzip", "br", "zstd", "identity"] {
            let expected = weight(name).or(weight("*")).unwrap_or(name == "identity");
            let coding = Codings::named(name.as_bytes()).unwrap();
            assert_eq!(
                Codings::accepted([line.as_bytes()]).contains(coding),
                expected,
                "{name}: {line}"
            );
        }
    });
}

#[test]
fn an_entity_tag_matches_if_it_is_listed() {
    const TAGS: &[&str] = &["\"a\"", "\"A\"", "\"a,b\"", "\"b\\\"", "\"\"", "\"*\""];
    for_each_seed(|rng| {
        let (ours, theirs) = (pick(rng, TAGS), some(rng, TAGS));
        let mut weaken = |tag: &&str| format!("{}{tag}", pick(rng, &["", "W/"]));
        let response = one(ETAG.as_str(), &weaken(&ours));
        let list: Vec<_> = theirs.iter().map(weaken).collect();
        let request = spell(rng, IF_NONE_MATCH, &list);
        assert_eq!(
            Validators::of(&response).not_modified(&request),
            theirs.contains(&ours),
            "{request:?}"
        );
    });
}

#[test]
fn a_variant_suits_exactly_the_requests_with_its_members() {
    for_each_seed(|rng| {
        let [first, second] = [(); 2].map(|()| some(rng, &["a", "A", "\"a, A\""]));
        let response = one("vary", &any_case(rng, "user-agent"));
        let selectors = selectors(&response, &spell(rng, USER_AGENT, &first), |_| false).unwrap();
        let suits = Variant::new(selectors, &response).suits(&spell(rng, USER_AGENT, &second));
        assert_eq!(suits, first == second, "{first:?} {second:?}");
    });
}

#[test]
fn every_listed_tag_is_found() {
    for_each_seed(|rng| {
        let list = some(rng, &["a", "product:42", "two words", "\"open", "thé"]);
        let found = tags::of_response(&spell(rng, tags::CACHE_TAG.clone(), &list)).unwrap();
        assert!(found.iter().map(|tag| tag.trim()).filter(|tag| !tag.is_empty()).eq(list));
    });
}

/// Lines in the form that [`fuzzing::headers`] reads.
fn junk(rng: &mut StdRng) -> Vec<u8> {
    let (words, mut data): (Vec<_>, _) = (WORDS.split('|').collect(), Vec::new());
    for _ in 0..rng.random_range(0..12) {
        data.push(rng.random());
        for _ in 0..rng.random_range(0..5) {
            data.extend(pick(rng, &words).as_bytes());
        }
        data.push(b'\n');
    }
    data
}

#[test]
fn the_rules_hold_for_junk_headers() {
    for_each_seed(|rng| (0..5).for_each(|_| fuzzing::headers(&junk(rng))));
}

#[test]
fn a_stored_response_survives_encoding_and_damage_does_no_harm() {
    for_each_seed(|rng| {
        let mut fields = || {
            let mut headers = fuzzing::to_headers(&junk(rng));
            headers.append(VARY, HeaderValue::from_bytes(b"\xff").unwrap());
            headers
        };
        let (headers, trailers) = (fields(), fields());
        let trailers = rng.random::<bool>().then(|| Box::new(trailers));
        let parts = StoredParts {
            body: FullBody { data: Bytes::from(junk(rng)), trailers },
            selectors: Default::default(),
            status: StatusCode::from_u16(rng.random_range(200..600)).unwrap(),
            headers,
            age: rng.random(),
            allows_authorization: rng.random(),
            has_generated_etag: rng.random(),
            renewals: rng.random_range(0..8),
            declared: CachePolicy::new()
                .stale_while_revalidate(Duration::ZERO)
                .stale_if_error(Duration::from_secs(rng.random_range(0..999))),
            echoed: vec![USER_AGENT],
        };
        let payload = format::encode(&parts);

        let stored = StoredResponse::new(&parts, None).unwrap().parts();
        assert_eq!(
            (&stored.headers, &stored.body.trailers),
            (&parts.headers, &parts.body.trailers)
        );
        assert_eq!(format::encode(&stored), payload);
        let cut = rng.random_range(0..payload.len() - parts.body.data.len());
        assert!(StoredResponse::from_redis(&payload[..cut]).is_none());

        let mut damaged = payload.to_vec();
        damaged[cut] = rng.random();
        fuzzing::response(&damaged);
    });
}
