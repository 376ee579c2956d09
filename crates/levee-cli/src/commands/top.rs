//! `levee top`

use anyhow::Result;
use tower_levee_core::{Cache, KeyCount};

use super::{answered, warn_if_off};
use crate::output::{Report, listed};

pub async fn run(cache: &Cache, limit: usize) -> Result<Report> {
    let mut survey = answered(cache, cache.fleet().top().await?).await?;
    survey.found.hottest.truncate(limit);
    survey.found.most_missed.truncate(limit);
    let mut report = Report::of_survey(&survey);
    for (what, keys) in [("hits", &survey.found.hottest), ("misses", &survey.found.most_missed)] {
        report.section();
        if keys.is_empty() {
            report.line(format!("There have been no {what} in the last minute."));
            continue;
        }
        report.row(&[&what.to_uppercase(), &"LAYER", &"KEY", &"KEYED ON"]);
        for KeyCount { key, count, .. } in keys {
            let inputs = if key.inputs.is_empty() { "-".into() } else { listed(&key.inputs) };
            report.row(&[count, &key.layer.as_deref().unwrap_or("-"), &key.name, &inputs]);
        }
    }
    warn_if_off(&mut report, cache);
    Ok(report)
}
