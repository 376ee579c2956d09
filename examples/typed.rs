//! Caching without HTTP: a layer around a plain tower service, and a value from an async function.
//!
//! ```text
//! cargo run --example typed
//! ```

use std::convert::Infallible;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tower::{Layer, ServiceExt, service_fn};
use tower_levee::{BoxError, Cache, CacheLayer, CachePolicy};

const MINUTE: Duration = Duration::from_secs(60);

struct Quote {
    sku: &'static str,
    quantity: u32,
}

#[derive(Serialize, Deserialize)]
struct Price {
    cents: u32,
}

async fn price(quote: Quote) -> Result<Price, Infallible> {
    println!("  load: the price of {} x {}", quote.quantity, quote.sku);
    Ok(Price { cents: 450 * quote.quantity })
}

async fn featured() -> Result<Vec<String>, Infallible> {
    println!("  load: the featured products");
    Ok(vec!["tea".into(), "teapot".into()])
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With `.redis(url)`, all that follows holds across every instance of the program.
    let cache = Cache::builder("shop").build()?;

    // The key covers everything that the response depends on.
    let key = |quote: &Quote| Some(format!("{}:{}", quote.quantity, quote.sku));
    let pricer = CacheLayer::new(&cache, "price", key)
        .ttl(MINUTE)
        .tags(|quote| [format!("product:{}", quote.sku)])
        .layer(service_fn(price));

    let show_page = async |visit: &str| -> Result<(), BoxError> {
        println!("{visit}");
        let price = pricer.clone().oneshot(Quote { sku: "tea", quantity: 2 }).await?;
        let policy = CachePolicy::new().ttl(MINUTE).stale_if_error(10 * MINUTE);
        let featured = cache.get_or_load("featured", policy, featured).await?;
        println!("  page: {} cents; see also {}", price.cents, featured.join(", "));
        Ok(())
    };

    show_page("First visit").await?;
    show_page("Second visit").await?;
    cache.invalidate_tag("product:tea").await?;
    show_page("After invalidating the tag product:tea").await?;
    cache.invalidate_key("featured").await?;
    show_page("After invalidating the key featured").await
}
