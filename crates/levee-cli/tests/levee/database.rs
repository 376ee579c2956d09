//! Stands in for the shop's PostgreSQL, which the tests do not start. It has the products and the
//! categories of `schema.sql`, all at one price and without orders, and it cannot be written to.

use axum::http::StatusCode;
use deadpool_postgres::tokio_postgres::types::ToSql;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub type Result<T> = std::result::Result<T, StatusCode>;

type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

#[derive(Clone)]
pub struct Database;

pub struct Row(Value);

impl Row {
    pub fn get<T: DeserializeOwned>(&self, column: &str) -> T {
        T::deserialize(&self.0[column]).unwrap()
    }
}

impl Database {
    pub async fn read(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let param: Value = serde_json::from_str(&format!("{:?}", params[0])).unwrap();
        let product = |id: i64| {
            let (name, category) = (format!("Product {id}"), 1 + (id - 1) % 50);
            Row(json!({ "id": id, "category_id": category, "name": name, "price_cents": 1999 }))
        };
        Ok(if sql.contains("FROM products WHERE id = ANY") {
            let ids = param.as_array().unwrap().iter().filter_map(Value::as_i64);
            ids.filter(|id| (1..=2000).contains(id)).map(product).collect()
        } else if sql.contains("FROM categories") {
            vec![Row(json!({ "name": format!("Category {param}") }))]
        } else {
            Vec::new()
        })
    }

    pub async fn write(&self, _: &str, _: Params<'_>) -> Result<Row> {
        Err(StatusCode::NOT_IMPLEMENTED)
    }
}
