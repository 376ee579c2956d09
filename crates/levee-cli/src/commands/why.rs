//! `levee why`

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;
use tower_levee_core::front_end::WrittenUrl;
use tower_levee_core::{AdviceInfo, Cache, MemberInfo, RequestCounts, Uncached};

use super::{answered, warn_if_off};
use crate::output::{Report, listed, percent};

/// The sums over the fleet.
#[derive(Default, Serialize)]
struct Findings {
    layers: BTreeMap<String, RequestCounts>,
    uncached: Vec<Uncached>,
    unlisted_headers: BTreeMap<String, u64>,
    advice: Vec<AdviceInfo>,
    answered: usize,
    silent: Vec<String>,
}

/// `wanted` is a route, a path or a layer.
pub async fn run(cache: &Cache, wanted: Option<&str>) -> Result<Report> {
    let fleet = cache.fleet();
    let (members, uncached) = tokio::try_join!(fleet.members(), fleet.uncached())?;
    let members = answered(cache, members).await?;
    let (uncached, answered, silent) = (uncached.found, members.answered, members.silent);
    let mut findings = Findings { uncached, answered, silent, ..Findings::default() };
    members.found.into_iter().for_each(|member| findings.add(member));
    if let Some(wanted) = wanted {
        findings.narrow_to(wanted)?;
    }
    findings.layers.retain(|_, counts| counts.requests > 0);
    let mut report = Report::new(&findings);
    findings.describe(&mut report);
    report.warn_of_silence(&findings.silent);
    warn_if_off(&mut report, cache);
    Ok(report)
}

impl Findings {
    fn add(&mut self, member: MemberInfo) {
        for (name, counts) in member.layers {
            *self.layers.entry(name).or_default() += counts;
        }
        for (name, count) in member.unlisted_headers {
            *self.unlisted_headers.entry(name).or_default() += count;
        }
        for advice in member.advice {
            let is_same =
                |it: &&mut AdviceInfo| (&it.layer, &it.call) == (&advice.layer, &advice.call);
            match self.advice.iter_mut().find(is_same) {
                Some(sum) => {
                    sum.loads_saved += advice.loads_saved;
                    sum.routes.extend(advice.routes);
                }
                None => self.advice.push(advice),
            }
        }
        self.advice.sort_by_key(|advice| std::cmp::Reverse(advice.loads_saved));
    }

    fn narrow_to(&mut self, wanted: &str) -> Result<()> {
        if self.layers.contains_key(wanted) {
            self.layers.retain(|name, _| name == wanted);
            self.uncached.retain(|row| row.layer == wanted);
            self.advice.retain(|advice| advice.layer == wanted);
        } else {
            let path = path_of(wanted).with_context(|| {
                let layers = listed(self.layers.keys());
                format!("give a path, a URL, or one of the layers, which are {layers}")
            })?;
            self.uncached.retain(|row| covers(&row.route, path));
            // Advice for a layer around a whole router names no routes.
            self.advice
                .retain(|it| it.routes.is_empty() || it.routes.iter().any(|it| covers(it, path)));
        }
        Ok(())
    }

    fn describe(&self, report: &mut Report) {
        report.row(&[&"LAYER", &"REQUESTS", &"HITS", &"MISSES", &"BYPASSED", &"HIT RATE"]);
        for (name, &RequestCounts { requests, hits, misses, bypassed, .. }) in &self.layers {
            report.row(&[name, &requests, &hits, &misses, &bypassed, &percent(hits, requests)]);
        }
        report.section();
        if self.uncached.is_empty() {
            report.line(
                "No such request has gone past the cache, or gone unstored, in the last minute.",
            );
        }
        for Uncached { layer, route, reason, count, remedy, .. } in &self.uncached {
            report.line(format!(
                "{}: {count} not cached, for the reason `{reason}`",
                place(layer, route)
            ));
            report.line(format!("  {remedy}"));
        }
        if !self.unlisted_headers.is_empty() {
            report.section();
            let headers =
                self.unlisted_headers.iter().map(|(name, count)| format!("{name} ({count})"));
            report
                .line(format!("Unknown request headers are part of the key: {}", listed(headers)));
            report.line("  If no response or access check depends on one, call `ignore_header`.");
        }
        for AdviceInfo { layer, routes, inputs, call, replaces, loads_saved, .. } in &self.advice {
            report.section();
            let (place, inputs) = (place(layer, &listed(routes)), inputs.join(" or "));
            report.line(format!(
                "{place}: loads that differ only in {inputs} give the same response"
            ));
            let instead = match replaces.is_empty() {
                true => String::new(),
                false => format!(" in place of {}", listed(replaces)),
            };
            report.line(format!("  `{call}`{instead} would have saved {loads_saved} loads."));
            report.line("  Use it only if no handler or access check needs what it leaves out.");
        }
    }
}

fn place(layer: &str, route: &str) -> String {
    format!("{layer} {route}").trim_end().to_owned()
}

/// The path in a path or a URL. `top` and `inspect` print URLs without a scheme, so that may be missing.
fn path_of(url: &str) -> Option<&str> {
    let url = WrittenUrl::split(url);
    url.path.or(url.has_scheme.then_some("/"))
}

/// Whether `route`, as axum writes it, is `path` or matches it. One that ends in a slash is a prefix.
fn covers(route: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    for (index, pattern) in route.split('/').enumerate() {
        match segments.next() {
            Some(_) if pattern.starts_with("{*") => return true,
            Some(segment) if pattern == segment || pattern.contains('{') => {}
            _ => return pattern.is_empty() && index > 1,
        }
    }
    !route.is_empty() && segments.all(str::is_empty)
}
