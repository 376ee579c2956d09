//! The link from a replica to its primary.

use super::Redis;
use crate::wait::poll_for;

impl Redis {
    /// Waits until this replica has every write that `primary` has taken so far.
    pub async fn catch_up_with(&self, primary: &Redis) {
        let port = primary.port_text();
        let target = primary.offset().await;
        poll_for("the replica catches up", || async {
            let linked = self.info("master_port").await? == port
                && self.info("master_link_status").await? == "up"
                // A primary starts to stream only once the replica has confirmed the snapshot.
                && primary.info("slave0").await?.contains("state=online");
            (linked && self.offset().await >= target).then_some(())
        })
        .await;
    }

    /// Makes this replica miss every write from now on. It can still be promoted, though
    /// sentinels pass over a replica that has been detached for more than ten seconds.
    pub async fn detach(&self) {
        // With a wrong password, each attempt to reconnect fails.
        self.repeatable(&["CONFIG", "SET", "masterauth", "wrong"]).await;
        self.repeatable(&["CLIENT", "KILL", "TYPE", "master"]).await;
    }

    /// Undoes [`detach`](Self::detach).
    pub async fn reattach(&self) {
        self.repeatable(&["CONFIG", "SET", "masterauth", ""]).await;
    }

    pub(super) async fn is_primary(&self) -> bool {
        self.repeatable(&["ROLE"]).await.list()[0].text() == "master"
    }

    pub(super) fn port_text(&self) -> String {
        self.addr().port().to_string()
    }

    async fn offset(&self) -> u64 {
        let offset = self.info("master_repl_offset").await;
        (offset.and_then(|offset| offset.parse().ok())).expect("INFO has no replication offset")
    }
}
