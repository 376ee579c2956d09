//! Shows that each part of the kit does to a real server what it says.

mod cluster;
mod origin;
mod proxy;
mod sentinel;
mod server;

use std::time::Duration;

use levee_testkit::Connection;

/// Whether nothing arrives for a moment. A busy machine can only make this truer.
async fn is_silent(connection: &mut Connection) -> bool {
    let arrival = tokio::time::timeout(Duration::from_millis(50), connection.receive());
    arrival.await.is_err()
}
