//! Finding out what kind of server a URL leads to, from what it does with a few harmless commands.

use futures_util::future::try_join_all;

use super::client::route;
use super::names::Names;
use super::scripts::{IS_NEW, LONGEST_RETENTION, PROBE, millis, number};
use crate::model::Tag;
use crate::remote::Fault;

/// Of this many slots, some are on another node of any cluster.
const SLOTS_TO_TRY: u8 = 16;

/// What a server does not allow.
pub(super) struct Restrictions {
    /// The keys of one command must share a slot.
    pub keys_by_slot: bool,
    /// A script can publish only to channels in the slot of its keys.
    pub channels_by_slot: bool,
    /// Release 0.1.0 may have left values of any size under the names of entries.
    pub may_have_oversized: bool,
}

/// Fails with `MOVED` if the server is one node of a cluster that `fred` does not know about.
pub(super) async fn restrictions(
    fred: &fred::clients::Client,
    names: &Names,
) -> Result<Restrictions, Fault> {
    let (keys_by_slot, channels_by_slot, is_new) = tokio::join!(
        keys_go_by_slot(fred, names),
        channels_go_by_slot(fred, names),
        is_new(fred, names)
    );
    Ok(Restrictions {
        keys_by_slot: keys_by_slot?,
        channels_by_slot: channels_by_slot?,
        may_have_oversized: !is_new,
    })
}

async fn is_new(fred: &fred::clients::Client, names: &Names) -> bool {
    let (mark, token) = (names.new_namespace_mark(), names.token(Tag::NAMESPACE));
    let args = [IS_NEW.source(), number(2), mark.clone(), token, millis(LONGEST_RETENTION)];
    route(fred, "EVAL", &mark, &args)
        .await
        .and_then(|reply| reply.into_integer())
        .is_ok_and(|is_new| is_new == 1)
}

async fn keys_go_by_slot(fred: &fred::clients::Client, names: &Names) -> Result<bool, Fault> {
    if fred::interfaces::ClientLike::is_clustered(fred) {
        return Ok(true);
    }
    let keys: Vec<_> = (0..SLOTS_TO_TRY).map(|it| names.token(Tag([it; 16]))).collect();
    let script = [&["return 1".into(), number(keys.len())], &keys[..]].concat();
    match route(fred, "EVAL", &keys[0], &script).await {
        // It is either a service that poses as one server, or a node that has only some slots.
        Err(fault) if fault.mentions("CROSSSLOT") => {
            try_join_all(keys.chunks(1).map(|key| route(fred, "EXISTS", &key[0], key))).await?;
            Ok(true)
        }
        other => other.map(|_| false),
    }
}

/// All instances must come to the same answer, or they would not hear each other. So an error that
/// may pass fails the attempt to connect.
async fn channels_go_by_slot(fred: &fred::clients::Client, names: &Names) -> Result<bool, Fault> {
    let (anywhere, in_slot) =
        (names.own_channels(), names.with_channels_in_bus_slot().own_channels());
    let log = names.log();
    let args = [
        PROBE.source(),
        number(1),
        log.clone(),
        anywhere.into(),
        number(SLOTS_TO_TRY),
        in_slot.into(),
    ];
    match route(fred, "EVAL", &log, &args).await {
        Err(fault) if fault.mentions("CROSSSLOT") => Ok(true),
        reply => Ok(reply?.into_integer()? == 1),
    }
}
