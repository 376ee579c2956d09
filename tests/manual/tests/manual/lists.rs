use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use levee_tests::web;

use crate::support::{HIT, STORED, memory_cache};

recipe!("lists");

#[derive(Clone, Default)]
struct Db(Arc<Mutex<Tables>>);

#[derive(Default)]
struct Tables {
    categories: BTreeMap<u64, Vec<u64>>,
    prices: BTreeMap<u64, u32>,
    queries: Vec<String>,
}

impl Db {
    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap()
    }

    async fn product_ids(&self, category: u64) -> Result<Vec<u64>, StatusCode> {
        let mut tables = self.tables();
        tables.queries.push("ids".into());
        tables.categories.get(&category).cloned().ok_or(StatusCode::NOT_FOUND)
    }

    async fn products(&self, ids: &[u64]) -> Result<Vec<Product>, StatusCode> {
        let mut tables = self.tables();
        tables.queries.push(format!("{} rows", ids.len()));
        let row = |&id| Some(Product { id, cents: *tables.prices.get(&id)? });
        Ok(ids.iter().filter_map(row).collect())
    }
}

/// Checks a category's page against the database, and returns the queries that it took.
async fn queries_for(app: &Router, db: &Db, category: u64, label: &str) -> Vec<String> {
    let answer = web::get(app, &format!("/categories/{category}"), &[]).await;
    assert_eq!(answer.label(), label);
    let shown: Vec<Product> = serde_json::from_slice(&answer.body).unwrap();
    let mut tables = db.tables();
    let rows = tables.categories[&category].iter();
    let rows = rows.filter_map(|id| Some((*id, *tables.prices.get(id)?)));
    assert!(shown.iter().map(|product| (product.id, product.cents)).eq(rows));
    std::mem::take(&mut tables.queries)
}

#[tokio::test]
async fn each_write_reloads_only_what_it_changed() {
    let (cache, db) = (memory_cache().0, Db::default());
    db.tables().categories = [(7, (100..200).rev().collect()), (8, vec![142, 43])].into();
    db.tables().prices = (100..200).map(|id| (id, 450)).collect();
    let app = router(&cache, db.clone());

    assert_eq!(queries_for(&app, &db, 7, STORED).await, ["ids", "100 rows"]);
    assert_eq!(queries_for(&app, &db, 8, STORED).await, ["ids", "1 rows"]);
    assert!(queries_for(&app, &db, 7, HIT).await.is_empty());

    db.tables().prices.insert(142, 300);
    cache.invalidate_tag("product:142").await.unwrap();
    assert_eq!(queries_for(&app, &db, 7, STORED).await, ["1 rows"]);
    assert!(queries_for(&app, &db, 8, STORED).await.is_empty());

    // Category 8 has had product 43 remembered as absent.
    db.tables().prices.insert(43, 900);
    db.tables().categories.get_mut(&7).unwrap().push(43);
    cache.invalidate_tags(["category:7", "product:43"]).await.unwrap();
    assert_eq!(queries_for(&app, &db, 7, STORED).await, ["ids", "1 rows"]);
    assert!(queries_for(&app, &db, 8, STORED).await.is_empty());

    db.tables().categories.get_mut(&7).unwrap().reverse();
    cache.invalidate_tag("category:7").await.unwrap();
    assert_eq!(queries_for(&app, &db, 7, STORED).await, ["ids"]);

    db.tables().prices.remove(&150);
    cache.invalidate_tag("product:150").await.unwrap();
    assert_eq!(queries_for(&app, &db, 7, STORED).await, ["1 rows"]);
    assert!(queries_for(&app, &db, 8, HIT).await.is_empty());

    assert_eq!(web::get(&app, "/categories/9", &[]).await.status, 404);
}

#[tokio::test]
async fn a_page_of_too_many_rows_is_served_from_cached_rows() {
    let (cache, db) = (memory_cache().0, Db::default());
    db.tables().categories = [(7, (0..2000).collect()), (8, (0..2100).collect())].into();
    db.tables().prices = (0..2100).map(|id| (id, 450)).collect();
    let app = router(&cache, db.clone());
    assert_eq!(queries_for(&app, &db, 7, STORED).await, ["ids", "1000 rows", "1000 rows"]);
    assert_eq!(queries_for(&app, &db, 8, "fwd=miss; detail=tags").await, ["ids", "100 rows"]);
    assert!(queries_for(&app, &db, 8, "fwd=miss; detail=tags").await.is_empty());
}
