//! `levee inspect`

use anyhow::Result;
use bytesize::ByteSize;
use tower_levee_core::{Cache, EntryInfo};

use super::{answered, warn_if_off};
use crate::args::Inspect;
use crate::output::{Report, counted, listed, seconds};

pub async fn run(cache: &Cache, args: Inspect) -> Result<Report> {
    let survey = match &args.key {
        Some(key) => cache.fleet().inspect_key(args.layer.as_deref(), key).await?,
        None => cache.fleet().inspect(args.url.as_deref().unwrap_or_default()).await?,
    };
    let survey = answered(cache, survey).await?;
    let mut report = Report::of_survey(&survey);
    if survey.found.is_empty() {
        report.line(format!("Nothing was found by {}.", counted(survey.answered, "instance")));
        // Behind a proxy, the service often sees another host than the operator does.
        if args.url.is_some_and(|url| !url.trim().starts_with('/') || url.contains('?')) {
            report.line("To look under every host and query, give only the path, from its `/`.");
        }
    }
    for entry in &survey.found {
        report.section();
        describe(&mut report, entry, survey.answered);
    }
    warn_if_off(&mut report, cache);
    Ok(report)
}

fn describe(report: &mut Report, entry: &EntryInfo, instances: usize) {
    let memory = entry.memory_bytes.map(|bytes| {
        let of_all = counted(instances, "instance");
        format!("{} on {} of {of_all}", ByteSize(bytes), entry.copies_in_memory)
    });
    let freshness = match entry.fresh_for.is_zero() {
        true => "stale".into(),
        false => format!("fresh for {}", seconds(entry.fresh_for)),
    };
    let unnamed = entry.tag_count.saturating_sub(entry.tags.len() + entry.made_from.len());
    let tags =
        entry.tags.iter().cloned().chain((unnamed > 0).then(|| format!("{unnamed} unnamed")));

    report.line(&entry.key.name);
    for (label, value) in [
        ("layer", entry.key.layer.clone().unwrap_or_default()),
        ("keyed on", listed(&entry.key.inputs)),
        ("release", entry.release.clone().unwrap_or_default()),
        ("memory", memory.unwrap_or("no".into())),
        ("Redis", entry.redis_bytes.map_or("no".into(), |bytes| ByteSize(bytes).to_string())),
        ("age", seconds(entry.age).to_string()),
        ("time left", format!("{freshness}, kept for {}", seconds(entry.kept_for))),
        ("tags", listed(tags)),
        ("made from", listed(&entry.made_from)),
    ] {
        if !value.is_empty() {
            report.row(&[&format!("  {label}"), &value]);
        }
    }
}
