//! The handlers. A page inherits the tags of the parts that it reads, and an edit invalidates what
//! it changes.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, put},
};
use deadpool_postgres::tokio_postgres::types::ToSql;
use serde::Serialize;
use tower_levee::{Cache, Cached};

use crate::{
    database::{Database, Result},
    parts::{Parts, category_tag, product_tag},
};

/// What the handlers share.
#[derive(Clone)]
pub struct Shop {
    pub database: Database,
    pub parts: Parts,
    pub cache: Cache,
}

#[derive(Serialize)]
struct ProductPage {
    id: i32,
    name: String,
    category: Cached<String>,
    price_cents: i32,
    also_bought: Option<Vec<String>>,
}

#[derive(Serialize)]
struct CategoryPage {
    id: i32,
    name: Cached<String>,
    best_sellers: Option<Vec<BestSeller>>,
}

#[derive(Serialize)]
struct BestSeller {
    id: i32,
    name: String,
    price_cents: i32,
    sold: i64,
}

/// The routes that read.
pub fn pages(shop: Shop) -> Router {
    Router::new()
        .route("/products/{id}", get(product))
        .route("/categories/{id}", get(category))
        .with_state(shop)
}

/// The routes that write.
pub fn edits(shop: Shop) -> Router {
    Router::new()
        .route("/products/{id}/price", put(set_price))
        .route("/categories/{id}/name", put(rename_category))
        .with_state(shop)
}

async fn product(State(shop): State<Shop>, Path(id): Path<i32>) -> Result<Json<ProductPage>> {
    let product = shop.parts.products(vec![id]).await?.remove(&id).ok_or(StatusCode::NOT_FOUND)?;
    let category = shop.parts.category_name(product.category_id).await?;
    // These are not read as parts, or a change of price would end a page that shows only the name.
    let others = shop.database.read(include_str!("product.sql"), &[&id]).await?;
    Ok(Json(ProductPage {
        id,
        name: product.name.clone(),
        category,
        price_cents: product.price_cents,
        also_bought: list(others.iter().map(|row| row.get("name"))),
    }))
}

async fn category(State(shop): State<Shop>, Path(id): Path<i32>) -> Result<Json<CategoryPage>> {
    let name = shop.parts.category_name(id).await?;
    let ranking = shop.database.read(include_str!("category.sql"), &[&id]).await?;
    let products = shop.parts.products(ranking.iter().map(|row| row.get("id")).collect()).await?;
    let best_sellers = ranking.iter().filter_map(|row| {
        let (id, sold) = (row.get("id"), row.get("sold"));
        let product = products.get(&id)?;
        Some(BestSeller { id, name: product.name.clone(), price_cents: product.price_cents, sold })
    });
    Ok(Json(CategoryPage { id, name, best_sellers: list(best_sellers) }))
}

async fn set_price(
    State(shop): State<Shop>,
    Path(id): Path<i32>,
    Json(cents): Json<i32>,
) -> Result<StatusCode> {
    if cents < 0 {
        return Err(StatusCode::UNPROCESSABLE_ENTITY);
    }
    let sql = "UPDATE products SET price_cents = $2 WHERE id = $1 RETURNING id";
    edit(shop, sql, id, cents, product_tag(id)).await
}

async fn rename_category(
    State(shop): State<Shop>,
    Path(id): Path<i32>,
    Json(name): Json<String>,
) -> Result<StatusCode> {
    let sql = "UPDATE categories SET name = $2 WHERE id = $1 RETURNING id";
    edit(shop, sql, id, name, category_tag(id)).await
}

/// Commits, then invalidates. In the other order, a load in between would store the old row.
async fn edit(
    shop: Shop,
    sql: &'static str,
    id: i32,
    value: impl ToSql + Send + Sync + 'static,
    tag: String,
) -> Result<StatusCode> {
    // In a task of its own, so that a caller who hangs up cannot part the two steps.
    let task = tokio::spawn(async move {
        shop.database.write(sql, &[&id, &value]).await?;
        match shop.cache.invalidate_tag(tag).await {
            Ok(()) => Ok(StatusCode::NO_CONTENT),
            // The edit stands. The invalidation is queued until Redis is back.
            Err(error) => {
                tracing::warn!(%error, "other instances may serve the old page for a while");
                Ok(StatusCode::ACCEPTED)
            }
        }
    });
    task.await.unwrap_or(Err(StatusCode::INTERNAL_SERVER_ERROR))
}

/// An empty list is shown as `null`.
fn list<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}
