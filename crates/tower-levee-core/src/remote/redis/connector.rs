//! Making a connection to Redis, and noticing its end.

use std::sync::Arc;

use fred::interfaces::ClusterInterface;
use fred::interfaces::{ClientLike, EventInterface, PubsubInterface};
use fred::types::ClusterStateChange;
use fred::types::config::ServerConfig;
use fred::util::redis_keyslot;
use futures_util::{StreamExt, stream};
use tokio::sync::broadcast::{Receiver, error::RecvError};
use tokio_util::task::AbortOnDropHandle;

use super::advice::Adviser;
use super::client::{Client, Router, connect};
use super::commands::Commands;
use super::endpoint::Endpoint;
use super::names::Names;
use super::reader::Reader;
use super::sweep::Sweeper;
use super::{sentinel, wire};
use crate::config::Config;
use crate::remote::{Connection, Connector, Fault, MemberId, Message, Step};

/// What lasts from one connection to the next.
#[derive(Clone)]
pub(crate) struct RedisConnector {
    endpoint: Arc<Endpoint>,
    names: Arc<Names>,
    sweeper: Arc<Sweeper>,
    adviser: Arc<Adviser>,
    config: Arc<Config>,
}

impl RedisConnector {
    pub fn new(endpoint: Endpoint, config: Arc<Config>) -> Self {
        Self {
            names: Arc::new(Names::new(&config.namespace, endpoint.database())),
            endpoint: Arc::new(endpoint),
            sweeper: Arc::default(),
            adviser: Arc::new(Adviser::new(config.namespace.clone())),
            config,
        }
    }

    /// Opens one client for commands and one for messages.
    async fn open(self, member: MemberId) -> Result<Connection, Fault> {
        let Self { endpoint, names, sweeper, adviser, config } = self;
        let server = endpoint.next_config();
        let fred = endpoint.client(server.clone(), config.redis_timeout);
        let (commands_router, subscriber, subscriber_router);
        if server.server.is_clustered() {
            // Only the node that has a subscription can tell that it is gone, so all subscribe at
            // the one where the bus's scripts run.
            commands_router = connect(&fred).await?;
            let cluster = fred.cached_cluster_state();
            let node =
                cluster.and_then(|it| it.get_server(redis_keyslot(&names.counter())).cloned());
            let node =
                node.ok_or_else(|| Fault::unreachable("no node serves the slot of the bus"))?;
            let node = fred::types::config::Config {
                server: ServerConfig::Centralized { server: node },
                ..server.clone()
            };
            subscriber = endpoint.client(node, config.redis_timeout);
            subscriber_router = connect(&subscriber).await?;
        } else {
            subscriber = endpoint.client(server.clone(), config.redis_timeout);
            (commands_router, subscriber_router) =
                tokio::try_join!(connect(&fred), connect(&subscriber))?;
        }
        let primaries = fred.active_connections();
        endpoint.remember(primaries.clone());
        let topology = fred.cluster_change_rx();

        let messages = stream::unfold((subscriber.message_rx(), names.clone()), next_message);
        let own_channel = names.own_channel(member);
        let channels =
            vec![names.bus_channel(), names.wake_channel(), names.members_channel(), &own_channel];
        subscriber.subscribe(channels).await?;
        let client = Arc::new(Client::open(fred, &names, adviser, config.clone()).await?);

        let (reader, reading) = Reader::new(client.clone(), names.clone());
        let reading = AbortOnDropHandle::new(tokio::spawn(reading));
        let commands = Commands::new(client.clone(), names, reader, sweeper.clone(), member);
        let closing = client.close_on_drop();
        let driver = async move {
            let _closing = closing;
            tokio::select! {
                biased;
                fault = closed(commands_router) => fault,
                fault = closed(subscriber_router) => fault,
                () = primary_removed(topology) => Fault::unreachable("the cluster's primaries changed"),
                () = sentinel::failover(&endpoint, &server, &primaries, &config) => {
                    Fault::unreachable("Sentinel names another primary")
                }
                _ = reading => Fault::unreachable("the task that reads entries has ended"),
                fault = sweeper.run(&client) => fault,
            }
        };
        Ok(Connection {
            remote: Box::new(commands),
            messages: messages.boxed(),
            driver: Box::pin(driver),
        })
    }
}

impl Connector for RedisConnector {
    fn connect(&self, member: MemberId) -> Step<'_, Connection> {
        Box::pin(self.clone().open(member))
    }

    fn explain(&self, fault: Fault) -> String {
        self.adviser.on_fault(&fault);
        self.endpoint.redact(fault.to_string())
    }
}

type Subscription = (Receiver<fred::types::Message>, Arc<Names>);

async fn next_message((mut receiver, names): Subscription) -> Option<(Message, Subscription)> {
    loop {
        let message = match receiver.recv().await {
            Ok(published) => {
                let text = published.value.into_bytes().unwrap_or_default();
                match &*published.channel {
                    channel if channel == names.bus_channel() => {
                        let announcement = wire::parse_announcement(&text);
                        Some(
                            announcement
                                .map_or(Message::Garbled, |(at, it)| Message::Announcement(at, it)),
                        )
                    }
                    channel if channel == names.wake_channel() => wire::parse_load_ended(&text),
                    channel => wire::parse_direct(&text, channel == names.members_channel()),
                }
            }
            Err(RecvError::Lagged(_)) => Some(Message::Garbled),
            Err(RecvError::Closed) => return None,
        };
        if let Some(message) = message {
            return Some((message, (receiver, names)));
        }
    }
}

async fn closed(router: Router) -> Fault {
    match router.await {
        Ok(Err(error)) => error.into(),
        _ => Fault::unreachable("the server closed the connection"),
    }
}

async fn primary_removed(mut topology: Receiver<Vec<ClusterStateChange>>) {
    let removes = |change: &ClusterStateChange| matches!(change, ClusterStateChange::Remove(_));
    while topology.recv().await.is_ok_and(|changes| !changes.iter().any(removes)) {}
}
