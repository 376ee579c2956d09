//! `levee fleet`

use anyhow::Result;
use bytesize::ByteSize;
use tower_levee_core::{Cache, RequestCounts};

use super::{answered, in_words};
use crate::output::{Report, percent, seconds};

pub async fn run(cache: &Cache) -> Result<Report> {
    let survey = answered(cache, cache.fleet().members().await?).await?;
    let mut report = Report::of_survey(&survey);
    report.row(&[
        &"MEMBER",
        &"HOST",
        &"PID",
        &"RELEASE",
        &"UP",
        &"LAG",
        &"BEHIND",
        &"MEMORY",
        &"REQUESTS",
        &"HIT RATE",
        &"CACHE",
    ]);
    for member in &survey.found {
        let mut sum = RequestCounts::default();
        member.layers.values().for_each(|&layer| sum += layer);
        report.row(&[
            &member.id,
            &member.host.as_deref().unwrap_or("-"),
            &member.pid,
            &member.release.as_deref().unwrap_or("-"),
            &seconds(member.uptime),
            &format!("{} ms", member.lag.as_millis()),
            &member.purges_behind,
            &ByteSize(member.memory_bytes),
            &sum.requests,
            &percent(sum.hits, sum.requests),
            &in_words(&member.off),
        ]);
        if let Some((trouble, remedy)) = member.trouble.as_ref().zip(member.remedy.as_ref()) {
            report.warn(format!("member {}: {trouble}; {remedy}", member.id));
        }
    }
    Ok(report)
}
