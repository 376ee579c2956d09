//! `levee on` and `levee off`

use anyhow::Result;
use serde_json::json;
use tower_levee_core::Cache;

use super::{check_layer, check_namespace, in_words};
use crate::args::Switch;
use crate::output::{Report, counted};

pub async fn run(cache: &Cache, args: Switch, is_off: bool) -> Result<Report> {
    if !args.force {
        check_namespace(cache).await?;
        // A layer that no instance has any more can still be turned on.
        let is_switched = |layer: &String| cache.switched_off().layers.contains(layer);
        if let Some(layer) = args.layer.as_ref().filter(|layer| !is_switched(layer)) {
            check_layer(cache, layer).await?;
        }
    }
    match (&args.layer, is_off) {
        (None, true) => cache.turn_off().await?,
        (None, false) => cache.turn_on().await?,
        (Some(layer), true) => cache.turn_layer_off(layer).await?,
        (Some(layer), false) => cache.turn_layer_on(layer).await?,
    }
    let (off, members) = (cache.switched_off(), cache.health().members.len());
    let mut report = Report::new(json!({ "off": off, "members": members }));
    report.line(format!("On {}, the cache is {}.", counted(members, "instance"), in_words(&off)));
    Ok(report)
}
