//! Carrying invalidations out in Redis.
//!
//! Where the steps are separate they are: announce, unlink the tokens, announce again. The first
//! announcement stops a load that takes a new token just after the unlink. The second reaches an
//! instance that read the old entry just before it. On one server a single script does it all.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::bus::Announcement;
use super::link::Link;
use super::scripts::{PURGE, nonce};
use super::slots::Slots;
use super::state::Fleet;
use super::sweep::Chore;
use crate::redis::Fault;
use crate::tag::Tag;

/// Few enough to keep one script under a millisecond.
const TAGS_PER_ANNOUNCEMENT: usize = 128;

/// So that a long replay over a slow link does not take a round trip for each.
const ANNOUNCEMENTS_AT_ONCE: usize = 8;

const RETRY: Duration = Duration::from_millis(50);

impl Fleet {
    /// Sends invalidations as they come. The heartbeat decides when the connection is beyond use.
    pub(super) async fn purge_continually(&self, link: &Link) -> Fault {
        loop {
            match self.purge_pending(link).await {
                Ok(()) => self.backlog.added().await,
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    pub(super) async fn purge_pending(&self, link: &Link) -> Result<(), Fault> {
        let Some(batch) = self.backlog.take() else {
            return Ok(());
        };
        for wave in batch.tags.chunks(TAGS_PER_ANNOUNCEMENT * ANNOUNCEMENTS_AT_ONCE) {
            try_join_all(wave.chunks(TAGS_PER_ANNOUNCEMENT).map(|tags| self.purge(link, tags)))
                .await?;
        }
        self.bus.complete(&batch.tags);
        batch.sent();
        Ok(())
    }

    async fn purge(&self, link: &Link, tags: &[Tag]) -> Result<(), Fault> {
        let announcement = |is_first| Announcement::body(self.bus.sender(), is_first, tags);
        if link.slots == Slots::Mixed {
            return self.run_purge(link, tags, Some(announcement(false))).await;
        }
        self.run_purge(link, &[], Some(announcement(true))).await?;
        let unlink = |tags: Vec<Tag>| async move {
            self.run_purge(link, &tags, None).await.map(|()| vec![()])
        };
        link.slots.each(tags.to_vec(), |&tag| link.names.token(tag), unlink).await?;
        self.run_purge(link, &[], Some(announcement(false))).await
    }

    async fn run_purge(
        &self,
        link: &Link,
        unlink: &[Tag],
        announcement: Option<Bytes>,
    ) -> Result<(), Fault> {
        let (names, purge) = (&link.names, nonce());
        let keys = unlink
            .iter()
            .flat_map(|&tag| [names.token(tag), names.set(tag), names.sweep_list(tag, &purge)]);
        let (mut keys, mut args): (Vec<_>, _) = (keys.collect(), Vec::new());
        if let Some(announcement) = announcement {
            keys.push(names.counter.clone());
            args = vec![nonce().into(), names.bus_channel.clone().into(), announcement];
        }
        let tokens = link.client.eval(&PURGE, &keys, &args).await?.into_array(unlink.len())?;
        for (&tag, token) in unlink.iter().zip(tokens) {
            if let Some(token) = token.into_bytes() {
                self.chores.add(Chore::Sweep {
                    list: names.sweep_list(tag, &purge),
                    token: Bytes::copy_from_slice(&token),
                });
            }
        }
        Ok(())
    }
}
