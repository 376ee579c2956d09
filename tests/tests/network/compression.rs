//! Entries are compressed in Redis where that pays.

use levee_testkit::Redis;
use levee_tests::fleet::{MINUTE, connected, patient};
use tower_levee::CacheBuilder;

/// Stores `value`, has an instance with the defaults read it, and gives its length in Redis.
async fn stored_len(configure: fn(CacheBuilder) -> CacheBuilder, value: &str) -> usize {
    let redis = Redis::start().await;
    let (writer, reader) =
        (connected(configure(patient(redis.url()))).await, connected(patient(redis.url())).await);
    writer.set("key", MINUTE, value.to_owned()).await.unwrap();
    assert!(*reader.get::<String>("key").await.unwrap() == value);
    let [entry] = &redis.keys("*:e1:*").await[..] else { panic!("there is one entry") };
    redis.command(&["STRLEN", entry]).await.int() as usize
}

#[tokio::test]
async fn text_is_compressed_unless_it_is_small_or_that_is_turned_off() {
    let rows: String =
        (0..200).map(|id| format!(r#"{{"id":{id},"name":"tea {id}","in_stock":true}},"#)).collect();
    assert!(stored_len(|builder| builder, &rows).await < rows.len() / 4);
    assert!(stored_len(|builder| builder.compression(false), &rows).await > rows.len());
    assert!((1000..1100).contains(&stored_len(|builder| builder, &rows[..1000]).await));
}
