//! One [`Cache`] in front of a tonic service and an axum router. Both tag what they answer with
//! the product's id, so one invalidation purges both.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use tokio::net::TcpListener;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};
use tower_levee::{BoxError, Cache, CachePolicy, GrpcCacheLayer, HttpCacheLayer};

use self::proto::catalog_server::{Catalog, CatalogServer};
use self::proto::{NewPrice, Product, ProductId};

/// The messages, clients and servers that are generated from `proto/shop.proto`.
#[allow(missing_docs)]
pub mod proto {
    tonic::include_proto!("shop");
}

const MINUTE: Duration = Duration::from_secs(60);

/// Serves the shop over HTTP and over gRPC, until one of them fails.
pub async fn serve(cache: Cache, http: TcpListener, grpc: TcpListener) -> Result<(), BoxError> {
    let shop = Shop::new(cache.clone());

    let pages = Router::new()
        .route("/products/{id}", get(product_page))
        .layer(HttpCacheLayer::new(&cache).ttl(MINUTE))
        .with_state(shop.clone());

    // `SetPrice` is not listed, so it passes through. Instances answer alike under any address.
    let calls = Server::builder()
        .layer(
            GrpcCacheLayer::new(&cache)
                .ignore_authority()
                .method("/shop.Catalog/GetProduct", MINUTE),
        )
        .add_service(CatalogServer::new(shop).accept_compressed(Gzip).send_compressed(Gzip));

    tokio::select! {
        served = axum::serve(http, pages) => Ok(served?),
        served = calls.serve_with_incoming(TcpIncoming::from(grpc).with_nodelay(Some(true))) => Ok(served?),
    }
}

#[derive(Clone)]
struct Shop {
    cache: Cache,
    /// Stands for a database.
    products: Arc<Mutex<HashMap<u64, Product>>>,
}

impl Shop {
    fn new(cache: Cache) -> Self {
        let products = [(1, "Green tea", 450), (2, "Teapot", 2900)]
            .map(|(id, name, cents)| (id, Product { id, name: name.into(), cents }));
        Self { cache, products: Arc::new(Mutex::new(products.into())) }
    }

    fn read(&self, id: u64) -> Option<Product> {
        println!("reading product {id} from the database");
        self.products.lock().unwrap().get(&id).cloned()
    }

    fn write(&self, NewPrice { id, cents }: NewPrice) -> Option<Product> {
        let mut products = self.products.lock().unwrap();
        let product = products.get_mut(&id)?;
        product.cents = cents;
        Some(product.clone())
    }
}

fn tag(id: u64) -> String {
    format!("product:{id}")
}

async fn product_page(
    State(shop): State<Shop>,
    Path(id): Path<u64>,
) -> Result<(Extension<CachePolicy>, String), StatusCode> {
    let Product { name, cents, .. } = shop.read(id).ok_or(StatusCode::NOT_FOUND)?;
    Ok((Extension(CachePolicy::new().tag(tag(id))), format!("{name}: {cents} cents\n")))
}

#[tonic::async_trait]
impl Catalog for Shop {
    async fn get_product(&self, request: Request<ProductId>) -> tonic::Result<Response<Product>> {
        let id = request.get_ref().id;
        let mut response = Response::new(self.read(id).ok_or_else(no_such_product)?);
        response.extensions_mut().insert(CachePolicy::new().tag(tag(id)));
        Ok(response)
    }

    async fn set_price(&self, request: Request<NewPrice>) -> tonic::Result<Response<Product>> {
        let product = self.write(request.into_inner()).ok_or_else(no_such_product)?;
        // The write has happened, so a queued invalidation is no reason to fail the call.
        if let Err(error) = self.cache.invalidate_tag(tag(product.id)).await {
            eprintln!("{error}");
        }
        Ok(Response::new(product))
    }
}

fn no_such_product() -> Status {
    Status::not_found("there is no such product")
}
