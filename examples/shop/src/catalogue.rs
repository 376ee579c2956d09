//! The handlers. A page is tagged with what it shows, and an edit invalidates what it changes.

use axum::{
    Extension, Json, Router,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, put},
};
use deadpool_postgres::tokio_postgres::types::ToSql;
use tower_levee::{Cache, CachePolicy};

use crate::database::Database;

type Result<T> = std::result::Result<T, StatusCode>;

/// What the handlers share.
#[derive(Clone)]
pub struct Shop {
    pub database: Database,
    pub cache: Cache,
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

async fn product(State(shop): State<Shop>, Path(id): Path<i32>) -> Result<Response> {
    let row = shop.database.row(include_str!("product.sql"), &[&id]).await?;
    let policy = CachePolicy::new().tag(product_tag(id)).tag(category_tag(row.get("category_id")));
    Ok(page(row.get("page"), policy))
}

async fn category(State(shop): State<Shop>, Path(id): Path<i32>) -> Result<Response> {
    let row = shop.database.row(include_str!("category.sql"), &[&id]).await?;
    // The page shows the prices of its best sellers, so it carries their tags too.
    let mut policy = CachePolicy::new().tag(category_tag(id));
    for product in row.get::<_, Vec<i32>>("product_ids") {
        policy = policy.tag(product_tag(product));
    }
    Ok(page(row.get("page"), policy))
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
        shop.database.row(sql, &[&id, &value]).await?;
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

fn page(json: String, policy: CachePolicy) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], Extension(policy), json).into_response()
}

fn product_tag(id: i32) -> String {
    format!("product:{id}")
}

fn category_tag(id: i32) -> String {
    format!("category:{id}")
}
