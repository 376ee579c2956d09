//! `levee on` and `levee off`

use anyhow::Result;
use serde_json::json;
use tower_levee_core::Cache;

use super::reach::Reach;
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
    let members_before = cache.health().members;
    match (&args.layer, is_off) {
        (None, true) => cache.turn_off().await?,
        (None, false) => cache.turn_on().await?,
        (Some(layer), true) => cache.turn_layer_off(layer).await?,
        (Some(layer), false) => cache.turn_layer_on(layer).await?,
    }
    let reach = Reach::after_change(cache, &members_before).await;
    let off = cache.switched_off();
    let mut report = Report::new(json!({ "off": off, "members": reach.instances }));
    report.line(match reach.instances {
        0 => format!("In Redis, the cache is {}. No instance is connected.", in_words(&off)),
        count => format!("On {}, the cache is {}.", counted(count, "instance"), in_words(&off)),
    });
    reach.warnings.iter().for_each(|warning| report.warn(warning));
    Ok(report)
}
