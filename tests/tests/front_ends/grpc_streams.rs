//! Streaming methods that were listed by mistake.

use futures_util::{StreamExt, TryStreamExt, stream};
use levee_grpc_example::proto::feed_client::FeedClient;
use levee_grpc_example::proto::feed_server::{Feed, FeedServer};
use levee_grpc_example::proto::{Imported, Product, ProductId};
use levee_testkit::{Origin, within};
use levee_tests::fleet::MINUTE;
use tokio::sync::mpsc;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Streaming};
use tower_levee::{Cache, GrpcCacheLayer};

use crate::local;
use crate::rpc::{Place, Transport, product};

/// Each message of a `Watch` is one call to the origin.
struct Feeder(Origin);

#[tonic::async_trait]
impl Feed for Feeder {
    async fn watch(
        &self,
        request: Request<ProductId>,
    ) -> tonic::Result<Response<BoxStream<Product>>> {
        let origin = self.0.clone();
        let next = move |id| futures_util::FutureExt::map(origin.call(), move |_| Ok(item(id)));
        Ok(Response::new(stream::iter(0..request.get_ref().id).then(next).boxed()))
    }

    async fn import(
        &self,
        request: Request<Streaming<Product>>,
    ) -> tonic::Result<Response<Imported>> {
        Ok(Response::new(Imported { ids: ids(request.into_inner()).await? }))
    }

    async fn mirror(
        &self,
        request: Request<Streaming<Product>>,
    ) -> tonic::Result<Response<BoxStream<Product>>> {
        Ok(Response::new(request.into_inner().boxed()))
    }
}

fn item(id: u64) -> Product {
    Product { id, ..Product::default() }
}

async fn ids(products: Streaming<Product>) -> tonic::Result<Vec<u64>> {
    products.map_ok(|product| product.id).try_collect().await
}

fn feed(place: Place, origin: &Origin) -> (Cache, FeedClient<Transport>) {
    let cache = local().max_loads(1).max_entry_size(1024).build().unwrap();
    let list = |layer: GrpcCacheLayer, method| layer.method(format!("/shop.Feed/{method}"), MINUTE);
    let layer = ["Watch", "Import", "Mirror"].into_iter().fold(GrpcCacheLayer::new(&cache), list);
    let transport =
        place.connect(layer.max_request_size(1024), FeedServer::new(Feeder(origin.clone())));
    (cache, FeedClient::new(transport))
}

#[tokio::test]
async fn streams_of_any_length_arrive_whole_each_time() {
    for place in Place::ALL {
        let (_cache, mut client) = feed(place, &Origin::new());
        for length in [0, 1, 2, 500].repeat(2) {
            let (items, expected) =
                (|| stream::iter((0..length).map(item)), Vec::from_iter(0..length));
            let watched = client.watch(product(length)).await.unwrap().into_inner();
            assert_eq!(ids(watched).await.unwrap(), expected, "{place:?}");
            assert_eq!(client.import(items()).await.unwrap().get_ref().ids, expected, "{place:?}");
            let mirrored = client.mirror(items()).await.unwrap().into_inner();
            assert_eq!(ids(mirrored).await.unwrap(), expected, "{place:?}");
        }
    }
}

#[tokio::test]
async fn a_server_stream_flows_to_every_caller_while_it_is_open_and_is_not_stored() {
    for place in Place::ALL {
        let origin = Origin::new();
        let ((cache, mut client), second_message) = (feed(place, &origin), origin.hold_call(2));
        let mut open =
            within("the stream starts", client.watch(product(3))).await.unwrap().into_inner();
        assert_eq!(within("its first message", open.message()).await.unwrap(), Some(item(0)));

        let other = within("the same call starts", client.watch(product(3))).await.unwrap();
        let mut other = other.into_inner();
        assert_eq!(within("its first message", other.message()).await.unwrap(), Some(item(0)));
        second_message.release();
        for stream in [open, other] {
            assert_eq!(within("the stream ends", ids(stream)).await.unwrap(), [1, 2]);
        }
        within("the load ends", cache.settle()).await;
        assert_eq!((cache.stats().memory_entries, origin.calls()), (0, 3), "{place:?}");
    }
}

#[tokio::test]
async fn a_conversation_goes_on_message_by_message() {
    for place in Place::ALL {
        let (_cache, mut client) = feed(place, &Origin::new());
        let (say, mut said) = mpsc::unbounded_channel();
        say.send(item(0)).unwrap();
        let call = client.mirror(stream::poll_fn(move |cx| said.poll_recv(cx)));
        let mut echoes = within("the conversation starts", call).await.unwrap().into_inner();
        for id in 0..3 {
            assert_eq!(within("an echo", echoes.message()).await.unwrap(), Some(item(id)));
            say.send(item(id + 1)).unwrap();
        }
        drop(say);
        assert_eq!(ids(echoes).await.unwrap(), [3], "{place:?}");
    }
}
