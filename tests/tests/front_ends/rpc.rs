//! A scripted tonic service, and real servers and channels for it.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use levee_grpc_example::proto::catalog_client::CatalogClient;
use levee_grpc_example::proto::catalog_server::{Catalog, CatalogServer};
use levee_grpc_example::proto::{NewPrice, Product, ProductId};
use levee_testkit::Origin;
use levee_tests::fleet::MINUTE;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt};
use tower_levee::{BoxError, Cache, CachePolicy, GrpcCacheLayer};

pub const GET_PRODUCT: &str = "/shop.Catalog/GetProduct";

pub type Reply = tonic::Result<Response<Product>>;
pub type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;
pub type Client = CatalogClient<Transport>;

/// Answers both of its methods with one function.
#[derive(Clone)]
pub struct Shop(Arc<dyn Fn(Request<ProductId>) -> BoxFuture<'static, Reply> + Send + Sync>);

impl Shop {
    pub fn new<F: Future<Output = Reply> + Send + 'static>(
        answer: impl Fn(Request<ProductId>) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |request| answer(request).boxed()))
    }

    /// Gives the origin's value as the price, and lets `finish` change the reply.
    pub fn with(
        origin: &Origin,
        finish: impl Fn(Response<Product>) -> Reply + Clone + Send + Sync + 'static,
    ) -> Self {
        let origin = origin.clone();
        Self::new(move |request| {
            let (ProductId { id, locale }, finish) = (request.into_inner(), finish.clone());
            origin.call().map_err(|error| Status::internal(error.to_string())).map(move |cents| {
                finish(Response::new(Product { id, name: locale, cents: cents? }))
            })
        })
    }

    pub fn of(origin: &Origin) -> Self {
        Self::with(origin, Ok)
    }

    /// Like [`of`](Self::of), with a policy on each response.
    pub fn declaring(origin: &Origin, policy: CachePolicy) -> Self {
        Self::with(origin, move |mut response| {
            response.extensions_mut().insert(policy.clone());
            Ok(response)
        })
    }

    pub fn server(self) -> CatalogServer<Self> {
        CatalogServer::new(self).accept_compressed(Gzip).send_compressed(Gzip)
    }

    /// A client of this shop behind `Server::layer`.
    pub fn behind(self, layer: GrpcCacheLayer) -> Client {
        CatalogClient::new(Place::Server.connect(layer, self.server()))
    }
}

#[tonic::async_trait]
impl Catalog for Shop {
    async fn get_product(&self, request: Request<ProductId>) -> Reply {
        self.0(request).await
    }

    async fn set_price(&self, request: Request<NewPrice>) -> Reply {
        self.0(request.map(|price| product(price.id))).await
    }
}

/// Where the layer goes.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Server,
    Service,
    Channel,
}

impl Place {
    pub const ALL: [Self; 3] = [Self::Server, Self::Service, Self::Channel];

    /// Serves `service` on loopback until the test ends, and gives a way to it through `layer`.
    pub fn connect<S>(self, layer: GrpcCacheLayer, service: S) -> Transport
    where
        S: tower::Service<
                http::Request<Body>,
                Response = http::Response<Body>,
                Error = Infallible,
                Future: Send,
            > + tonic::server::NamedService
            + Clone
            + Send
            + Sync
            + 'static,
    {
        let incoming =
            TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
        let channel = channel(incoming.local_addr().unwrap());
        match self {
            Self::Server => {
                let server = Server::builder().layer(layer).add_service(service);
                tokio::spawn(server.serve_with_incoming(incoming));
            }
            Self::Service => {
                let server = Server::builder().add_service(layer.layer(service));
                tokio::spawn(server.serve_with_incoming(incoming));
            }
            Self::Channel => {
                let server = Server::builder().add_routes(Routes::new(service));
                tokio::spawn(server.serve_with_incoming(incoming));
                return erase(layer.layer(channel));
            }
        }
        erase(channel)
    }
}

/// Every server has the same authority, as the instances behind one name do.
pub fn channel(addr: std::net::SocketAddr) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{addr}")).unwrap();
    endpoint.origin(http::Uri::from_static("http://shop.test")).connect_lazy()
}

pub fn erase<S, B>(service: S) -> Transport
where
    S: tower::Service<
            http::Request<Body>,
            Response = http::Response<B>,
            Error: Into<BoxError>,
            Future: Send,
        > + Clone
        + Send
        + Sync
        + 'static,
    B: http_body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let service = service.map_response(|response: http::Response<B>| response.map(Body::new));
    Transport::new(service.map_err(|error: S::Error| Status::from_error(error.into())))
}

pub fn layer(cache: &Cache) -> GrpcCacheLayer {
    GrpcCacheLayer::new(cache).method(GET_PRODUCT, MINUTE)
}

pub fn product(id: u64) -> ProductId {
    ProductId { id, ..ProductId::default() }
}

/// A call of `GetProduct` that borrows nothing, so it can be spawned.
pub fn call(client: &Client, request: Request<ProductId>) -> BoxFuture<'static, Reply> {
    let mut client = client.clone();
    async move { client.get_product(request).await }.boxed()
}

/// The price of product 1, asked with this metadata.
pub fn price(
    client: &Client,
    metadata: &[(&'static str, &str)],
) -> BoxFuture<'static, Result<u64, tonic::Code>> {
    let mut request = Request::new(product(1));
    for &(name, value) in metadata {
        request.metadata_mut().append(name, value.parse().unwrap());
    }
    call(client, request)
        .map_ok(|reply| reply.get_ref().cents)
        .map_err(|status| status.code())
        .boxed()
}
