//! One connection to Redis, from its start to its first failure.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fred::interfaces::{ClientLike, EventInterface, PubsubInterface};
use fred::types::ClusterStateChange;
use fred::types::config::Config;
use tokio::sync::broadcast::{Receiver, error::RecvError};

use super::client::{Client, Router, connect};
use super::endpoint::Endpoint;
use super::reply::Fault;
use super::sentinel;
use crate::telemetry::Telemetry;

/// A client for commands and a subscriber. Dropping this closes both.
pub(crate) struct Connection {
    pub client: Arc<Client>,
    subscriber: fred::clients::Client,
    routers: [Router; 2],
    topology: Receiver<Vec<ClusterStateChange>>,
    config: Config,
    timeout: Duration,
}

pub(crate) struct Messages(Receiver<fred::types::Message>);

pub(crate) enum Message {
    Published {
        channel: Bytes,
        payload: Bytes,
    },
    /// The listener fell behind, and some are lost.
    Lagged,
}

impl Connection {
    pub async fn open(
        endpoint: &mut Endpoint,
        timeout: Duration,
        telemetry: Arc<Telemetry>,
    ) -> Result<Self, Fault> {
        let config = endpoint.next_config();
        let [commands, subscriber] = [(); 2].map(|()| endpoint.client(config.clone(), timeout));
        let routers = tokio::try_join!(connect(&commands), connect(&subscriber))?.into();
        endpoint.remember(commands.active_connections());
        let topology = commands.cluster_change_rx();
        let client = Arc::new(Client::new(commands, timeout, telemetry));
        Ok(Self { client, subscriber, routers, topology, config, timeout })
    }

    /// Asks for the messages of `channels`. Only the arrival of one proves that this worked.
    pub async fn subscribe(&self, channels: Vec<String>) -> Result<Messages, Fault> {
        let messages = Messages(self.subscriber.message_rx());
        self.subscriber.subscribe(channels).await?;
        Ok(messages)
    }

    /// Ends when the connection is closed, or leads to a server that is no longer a primary.
    pub async fn lost(&mut self, endpoint: &Endpoint, poll: Duration) -> Fault {
        let [commands, subscriber] = &mut self.routers;
        let primary_removed = async {
            let removes =
                |change: &ClusterStateChange| matches!(change, ClusterStateChange::Remove(_));
            while self.topology.recv().await.is_ok_and(|changes| !changes.iter().any(removes)) {}
        };
        let primaries = self.client.fred.active_connections();
        let ended = tokio::select! {
            ended = commands => ended,
            ended = subscriber => ended,
            () = primary_removed => return Fault::unreachable("the cluster's primaries changed"),
            () = sentinel::failover(endpoint, &self.config, &primaries, self.timeout, poll) => {
                return Fault::unreachable("Sentinel names another primary");
            }
        };
        match ended {
            Ok(Err(error)) => error.into(),
            _ => Fault::unreachable("the server closed the connection"),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.client.in_flight.close();
    }
}

impl Messages {
    /// `None` once the subscriber is closed.
    pub async fn next(&mut self) -> Option<Message> {
        match self.0.recv().await {
            Ok(message) => Some(Message::Published {
                channel: message.channel.into_inner(),
                payload: message.value.into_bytes().unwrap_or_default(),
            }),
            Err(RecvError::Lagged(_)) => Some(Message::Lagged),
            Err(RecvError::Closed) => None,
        }
    }
}
