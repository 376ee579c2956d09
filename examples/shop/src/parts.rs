//! The rows that pages are made of. Each is cached under its own tag, and a page that reads it here
//! inherits that tag.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tower_levee::{Cache, CachePolicy, Cached, TypedCache};

use crate::database::{Database, Result};

/// Edits invalidate what they change, so the TTL can be long. A page ends no later than its parts.
pub const TTL: Duration = Duration::from_secs(600);

/// A row of `products`.
#[derive(Serialize, Deserialize)]
pub struct Product {
    pub category_id: i32,
    pub name: String,
    pub price_cents: i32,
}

/// Reads rows, through the cache if there is one.
#[derive(Clone)]
pub struct Parts {
    database: Database,
    products: Option<TypedCache<Product>>,
    category_names: Option<TypedCache<String>>,
}

impl Parts {
    pub fn new(database: Database, cache: Option<&Cache>) -> Self {
        Self {
            database,
            products: cache.map(|cache| TypedCache::new(cache, "product")),
            category_names: cache.map(|cache| TypedCache::new(cache, "category-name")),
        }
    }

    /// Those of these products that exist. One query loads all that no instance has or is loading.
    pub async fn products(&self, ids: Vec<i32>) -> Result<HashMap<i32, Cached<Product>>> {
        let database = self.database.clone();
        let load = move |ids| load_products(database, ids);
        let Some(cache) = &self.products else {
            return Ok(load(ids).await?.into_iter().map(|(id, row)| (id, uncached(row))).collect());
        };
        let policy = |id: &i32, _: Option<&Product>| CachePolicy::from(TTL).tag(product_tag(*id));
        // `?` turns a `LoadError` into the query's own status, or into a 503 or a 504.
        Ok(cache.get_or_load_many_with(ids, policy, load).await?)
    }

    /// The name of a category, or a 404.
    pub async fn category_name(&self, id: i32) -> Result<Cached<String>> {
        let database = self.database.clone();
        let load = move || load_category_name(database, id);
        let Some(cache) = &self.category_names else { return load().await.map(uncached) };
        let policy = CachePolicy::from(TTL).tag(category_tag(id));
        Ok(cache.get_or_load(id.to_string(), policy, load).await?)
    }
}

async fn load_products(database: Database, ids: Vec<i32>) -> Result<Vec<(i32, Product)>> {
    let sql = "SELECT id, category_id, name, price_cents FROM products WHERE id = ANY($1)";
    let products = database.read(sql, &[&ids]).await?.into_iter().map(|row| {
        let product = Product {
            category_id: row.get("category_id"),
            name: row.get("name"),
            price_cents: row.get("price_cents"),
        };
        (row.get("id"), product)
    });
    Ok(products.collect())
}

async fn load_category_name(database: Database, id: i32) -> Result<String> {
    let rows = database.read("SELECT name FROM categories WHERE id = $1", &[&id]).await?;
    Ok(rows.first().ok_or(StatusCode::NOT_FOUND)?.get("name"))
}

fn uncached<T>(value: T) -> Cached<T> {
    Arc::new(value).into()
}

pub fn product_tag(id: i32) -> String {
    format!("product:{id}")
}

pub fn category_tag(id: i32) -> String {
    format!("category:{id}")
}
