//! `levee purge`

use std::io;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tower_levee_core::{Cache, InvalidateError};

use super::reach::Reach;
use super::{DEFAULT_LAYER, check_layer, check_namespace, known_layers};
use crate::args::{Kind, Purge};
use crate::output::{Report, counted, listed};

/// The library sends the purges that are made together as one batch. More than this get a progress bar.
const AT_ONCE: usize = 1000;

#[derive(Default, Serialize)]
struct Outcome {
    /// Whether all items were valid, and every member has purged them.
    confirmed: bool,
    /// How many items every member has purged.
    purged: usize,
    total: usize,
    members: usize,
    rejected: Vec<Rejected>,
    error: Option<String>,
}

#[derive(Serialize)]
struct Rejected {
    /// From 1, among the tags, paths or keys, with those of the arguments first.
    number: usize,
    kind: &'static str,
    problem: String,
}

pub async fn run(cache: &Cache, mut args: Purge) -> Result<Report> {
    if let Some(kind) = args.stdin {
        let lines = tokio::task::spawn_blocking(read_lines).await?;
        args.list_mut(kind).extend(lines.context("cannot read standard input")?);
    }
    let mut warnings = Vec::new();
    if args.force {
        // This waits for the connection, and says why there is none.
        cache.fleet().exists().await?;
    } else {
        check_namespace(cache).await?;
        match &args.layer {
            Some(layer) => check_layer(cache, layer).await?,
            None if args.has_keys() => warnings.extend(default_layer_is_unused(cache).await?),
            None => {}
        }
    }

    let members_before = cache.health().members;
    let mut outcome = purge_all(cache, &args).await;
    outcome.members = members_before.len();
    if outcome.error.is_none() {
        let reach = Reach::after_change(cache, &members_before).await;
        outcome.members = reach.instances;
        warnings.extend(reach.warnings);
    }
    let mut report = Report::new(&outcome);
    warnings.iter().for_each(|warning| report.warn(warning));
    for Rejected { number, kind, problem } in &outcome.rejected {
        report.fail(format!("{kind} number {number}: {problem}"));
    }
    if let Some(error) = &outcome.error {
        report
            .fail(format!("only {} of {} were confirmed: {error}", outcome.purged, outcome.total));
    } else if outcome.purged > 0 || outcome.confirmed {
        let (verb, what) = (if args.soft { "Expired" } else { "Purged" }, args.summary(&outcome));
        report.line(match outcome.members {
            0 => format!("{verb} {what} in Redis. No instance is connected."),
            count => format!("{verb} {what} on {}.", counted(count, "instance")),
        });
    }
    Ok(report)
}

fn read_lines() -> io::Result<Vec<String>> {
    let text = io::read_to_string(io::stdin())?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    Ok(lines.filter(|line| !line.is_empty()).map(str::to_owned).collect())
}

async fn default_layer_is_unused(cache: &Cache) -> Result<Option<String>> {
    let known = known_layers(cache).await?;
    Ok((!known.is_empty() && !known.contains(DEFAULT_LAYER)).then(|| {
        format!(
            "no instance has used Cache::get_or_load; for a key of {}, give --layer",
            listed(known)
        )
    }))
}

/// Goes on past an item that is malformed, and stops at the first that is not confirmed.
async fn purge_all(cache: &Cache, args: &Purge) -> Outcome {
    let lists = args.lists().into_iter();
    let items = lists.flat_map(|(kind, list)| (1..).zip(list).map(move |it| (Some(kind), it)));
    let everything = String::new();
    let items = Vec::from_iter(items.chain(args.all.then_some((None, (1, &everything)))));

    let mut outcome = Outcome { total: items.len(), ..Outcome::default() };
    let progress = progress_bar(items.len());
    for batch in items.chunks(AT_ONCE) {
        let purges = batch.iter().map(|&(kind, (_, text))| purge(cache, args, kind, text));
        for (result, &(kind, (number, _))) in join_all(purges).await.into_iter().zip(batch) {
            match result {
                Ok(()) => outcome.purged += 1,
                Err(error) if error.is_bad_argument() => {
                    let (kind, problem) = (kind.map_or("", Kind::noun), error.to_string());
                    outcome.rejected.push(Rejected { number, kind, problem });
                }
                Err(error) => outcome.error = Some(explain(cache, &error)),
            }
        }
        progress.inc(batch.len() as u64);
        if outcome.error.is_some() {
            break;
        }
    }
    progress.finish_and_clear();
    Outcome { confirmed: outcome.purged == outcome.total, ..outcome }
}

/// Without a `kind`, it purges everything.
async fn purge(
    cache: &Cache,
    args: &Purge,
    kind: Option<Kind>,
    text: &str,
) -> Result<(), InvalidateError> {
    let layer = args.layer.as_deref().unwrap_or(DEFAULT_LAYER);
    match (kind, args.soft) {
        (Some(Kind::Tags), false) => cache.invalidate_tag(text).await,
        (Some(Kind::Tags), true) => cache.expire_tag(text).await,
        (Some(Kind::Paths), false) => cache.invalidate_path(text).await,
        (Some(Kind::Paths), true) => cache.expire_path(text).await,
        (Some(Kind::Keys), false) => cache.invalidate_key_in(layer, text).await,
        (Some(Kind::Keys), true) => cache.expire_key_in(layer, text).await,
        (None, _) => cache.clear().await,
    }
}

/// The library would go on with a purge that is queued, but this process is about to end.
fn explain(cache: &Cache, error: &InvalidateError) -> String {
    let health = cache.health();
    match health.cause.zip(health.remedy) {
        _ if error.is_unacknowledged() => error.to_string(),
        Some((cause, remedy)) => format!("{cause}; {remedy}"),
        None => "Redis is away or refuses the purge; run `levee doctor`".into(),
    }
}

/// It is drawn on standard error, and only if that is a terminal.
fn progress_bar(total: usize) -> ProgressBar {
    if total <= AT_ONCE {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left");
    ProgressBar::new(total as u64).with_style(style.expect("a valid template"))
}

impl Purge {
    fn lists(&self) -> [(Kind, &[String]); 3] {
        [(Kind::Tags, &self.tag), (Kind::Paths, &self.path), (Kind::Keys, &self.key)]
    }

    fn list_mut(&mut self, kind: Kind) -> &mut Vec<String> {
        match kind {
            Kind::Tags => &mut self.tag,
            Kind::Paths => &mut self.path,
            Kind::Keys => &mut self.key,
        }
    }

    /// Such as `2 tags, 1 path`.
    fn summary(&self, outcome: &Outcome) -> String {
        let accepted = |(kind, list): (Kind, &[String])| {
            let rejected = outcome.rejected.iter().filter(|it| it.kind == kind.noun()).count();
            (list.len() > rejected).then(|| counted(list.len() - rejected, kind.noun()))
        };
        match outcome.total {
            _ if self.all => "everything".into(),
            0 => "nothing".into(),
            _ => listed(self.lists().into_iter().filter_map(accepted)),
        }
    }
}

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::Tags => "tag",
            Self::Paths => "path",
            Self::Keys => "key",
        }
    }
}
