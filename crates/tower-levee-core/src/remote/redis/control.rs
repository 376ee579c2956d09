//! The operator's steps, as Redis commands.

use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::monitor::Work;
use super::names::Names;
use super::reply::Reply;
use super::scripts::{SWITCH, millis, number};
use super::{doctor, letters};
use crate::model::{MOST_SWITCHES, Switches};
use crate::remote::{Control, Letter, MemberId, Step};
use crate::telemetry::Check;

/// Every key has a TTL. Running instances write the switches again when this has passed.
const LIFE: Duration = Duration::from_secs(366 * 24 * 3600);

const WHOLE_CACHE: &str = "all";
const LAYER: &str = "layer ";

pub(super) struct Controls {
    pub client: Arc<Client>,
    pub names: Arc<Names>,
}

/// Reads the names and scores of the sorted set of switches.
pub(super) fn switches(listed: &[Reply]) -> Switches {
    let setting = |pair: &[Reply]| {
        let [Reply::Bytes(name), Reply::Bytes(score)] = pair else { return None };
        let layer = match str::from_utf8(name).ok()? {
            WHOLE_CACHE => None,
            name => Some(name.strip_prefix(LAYER)?.to_owned()),
        };
        Some((layer, str::from_utf8(score).ok()?.parse::<f64>().ok()? as u64))
    };
    listed.chunks(2).filter_map(setting).collect()
}

impl Control for Controls {
    fn merge_switches<'a>(&'a self, switches: &'a Switches) -> Step<'a, ()> {
        let mut args = vec![millis(LIFE), number(MOST_SWITCHES)];
        for (layer, setting) in switches.settings() {
            let name = layer.map_or(WHOLE_CACHE.to_owned(), |layer| format!("{LAYER}{layer}"));
            args.extend([number(setting), name.into()]);
        }
        let keys = [self.names.switches()];
        Box::pin(async move { self.client.eval(&SWITCH, &keys, &args).await.map(drop) })
    }

    fn post<'a>(&'a self, to: MemberId, letter: &'a Letter) -> Step<'a, ()> {
        let args = [self.names.own_channel(to).into(), letters::write(letter)];
        Box::pin(async move {
            self.client.call_near(Work::Chore, &self.names.counter(), "PUBLISH", &args).await?;
            Ok(())
        })
    }

    fn diagnose(&self) -> Step<'_, Vec<Check>> {
        Box::pin(doctor::diagnose(&self.client, &self.names))
    }
}
