//! Invalidating on this instance, and handing that on to the fleet.

use std::sync::Arc;

use super::state::Engine;
use crate::error::InvalidateError;
use crate::tag::Tag;

impl Engine {
    /// Ends `tags` on this instance and queues them for the fleet, both at once. The future only
    /// tells how it went.
    pub fn invalidate(
        self: &Arc<Self>,
        tags: Vec<Tag>,
    ) -> impl Future<Output = Result<(), InvalidateError>> + use<> {
        self.telemetry.invalidations.add(tags.len() as u64);
        self.ledger.record(&tags);
        let sent =
            self.fleet.as_ref().filter(|_| !tags.is_empty()).map(|fleet| fleet.submit(&tags));
        let engine = self.clone();
        async move {
            engine.start();
            match engine.fleet.as_ref().zip(sent) {
                Some((fleet, sent)) => fleet.confirm(&tags, sent).await,
                None => Ok(()),
            }
        }
    }
}
