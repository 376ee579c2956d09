//! Settings from a file.

use std::time::Duration;

use tower_levee::{Cache, Settings};

const PASSWORD_URL: &str = "redis://:hunter2@127.0.0.1:1";

/// The same fields as a TOML file and as a JSON one. Each value is valid in both.
fn read(fields: &[(&str, &str)]) -> [Result<Settings, String>; 2] {
    let lines = |line: fn(&(&str, &str)) -> String| fields.iter().map(line).collect::<Vec<_>>();
    let toml = lines(|(name, value)| format!("{name} = {value}")).join("\n");
    let json = lines(|(name, value)| format!("{name:?}: {value}")).join(",");
    [
        toml::from_str(&toml).map_err(|error| error.to_string()),
        serde_json::from_str(&format!("{{{json}}}")).map_err(|error| error.to_string()),
    ]
}

fn described(builder: tower_levee::CacheBuilder, clock: &tower_levee::Clock) -> String {
    format!("{:?}", builder.clock(clock.clone()))
}

#[test]
fn each_field_feeds_the_builder_method_of_its_name() {
    let (ms, clock) = (Duration::from_millis, tower_levee::Clock::new());
    let expected = Cache::builder("shop")
        .release("3f2a1c")
        .redis(PASSWORD_URL)
        .redis_timeout(ms(100))
        .heartbeat(ms(2000))
        .lease(ms(1500))
        .memory_capacity(256 << 20)
        .memory_ttl(ms(90_000))
        .jitter(0.25)
        .xfetch_beta(2.0)
        .load_timeout(ms(300_000))
        .max_loads(32)
        .origin_wait(ms(0));
    let fields = [
        ("namespace", r#""shop""#),
        ("release", r#"" 3f2a1c ""#),
        ("redis", &format!("{PASSWORD_URL:?}")),
        ("redis_timeout", r#""100ms""#),
        ("heartbeat", r#"" 2 seconds ""#),
        ("lease", r#""1.5s""#),
        ("memory_capacity", r#""256 MiB""#),
        ("memory_ttl", r#""1m 30s""#),
        ("jitter", "0.25"),
        ("xfetch_beta", "2"),
        ("load_timeout", r#""5M""#),
        ("max_loads", r#""32""#),
        ("origin_wait", r#""0s""#),
    ];
    for settings in read(&fields).map(Result::unwrap) {
        assert!(!format!("{settings:?}").contains("hunter2"));
        assert_eq!(described(settings.into_builder(), &clock), described(expected.clone(), &clock));
    }
}

#[test]
fn a_bad_field_is_named_and_no_password_is_quoted() {
    let url = format!("{PASSWORD_URL:?}");
    let list = format!("[{url}]");
    for (field, value) in [
        ("redis_url", &*url),
        ("redis", &list),
        ("memory_ttl", "3"),
        ("memory_ttl", r#""-3s""#),
        ("lease", r#""soon""#),
        ("memory_capacity", r#""64 pints""#),
        ("memory_capacity", "-1"),
        ("max_loads", "2.5"),
        ("max_loads", "true"),
        ("jitter", r#""10%""#),
    ] {
        for error in read(&[(field, value), ("namespace", r#""shop""#)]).map(Result::unwrap_err) {
            assert!(error.contains(&format!("`{field}`")) && !error.contains("hunter2"), "{error}");
        }
    }
    for error in read(&[("redis", &url)]).map(Result::unwrap_err) {
        assert!(error.contains("`namespace`") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_field_that_is_given_twice_is_an_error() {
    let twice = read(&[("namespace", r#""shop""#), ("max_loads", "1"), ("max_loads", "2")]);
    for error in twice.map(Result::unwrap_err) {
        assert!(error.contains("max_loads"), "{error}");
    }
}

#[test]
fn the_builder_names_a_field_that_is_out_of_range() {
    for (field, value) in
        [("max_entry_size", r#""33MiB""#), ("jitter", "1"), ("memory_capacity", "64")]
    {
        for settings in read(&[("namespace", r#""shop""#), (field, value)]).map(Result::unwrap) {
            assert_eq!(settings.into_builder().build().unwrap_err().setting(), field);
        }
    }
}
