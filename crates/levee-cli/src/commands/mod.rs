//! One file for each command, and the checks that they share.

mod doctor;
mod fleet;
mod inspect;
mod purge;
mod reach;
mod switch;
mod top;
mod why;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use tower_levee_core::{Cache, Survey, SwitchedOff};

use crate::args::Command;
use crate::output::{Report, listed};

/// The layer of `Cache::get_or_load`. Every cache has it, though it is listed only once it is used.
const DEFAULT_LAYER: &str = "values";

pub async fn run(cache: &Cache, command: Command) -> Result<Report> {
    match command {
        Command::Purge(args) => purge::run(cache, args).await,
        Command::Fleet => fleet::run(cache).await,
        Command::Inspect(args) => inspect::run(cache, args).await,
        Command::Top { limit } => top::run(cache, limit.into()).await,
        Command::Why { route } => why::run(cache, route.as_deref().map(str::trim)).await,
        Command::On(args) => switch::run(cache, args, false).await,
        Command::Off(args) => switch::run(cache, args, true).await,
        Command::Doctor => Ok(doctor::run(cache).await),
    }
}

/// In a misspelt namespace, every command would succeed and do nothing.
async fn check_namespace(cache: &Cache) -> Result<()> {
    ensure!(
        cache.fleet().exists().await?,
        "Redis has no trace of this namespace: check its spelling, and the database in the URL. \
         If Redis has just been emptied, try again"
    );
    Ok(())
}

/// The layers that the members have. It is empty if none is running.
async fn known_layers(cache: &Cache) -> Result<BTreeSet<String>> {
    let members = cache.fleet().members().await?.found;
    Ok(members.into_iter().flat_map(|member| member.layers.into_keys()).collect())
}

/// In a misspelt layer, a purge or a switch would succeed and do nothing.
async fn check_layer(cache: &Cache, layer: &str) -> Result<()> {
    let known = known_layers(cache).await?;
    ensure!(
        known.is_empty() || known.contains(layer) || layer == DEFAULT_LAYER,
        "no instance has a layer of that name; they have {}. Add --force to go ahead",
        listed(&known)
    );
    Ok(())
}

/// Without any answer, an empty report would say that there is nothing to find.
async fn answered<T>(cache: &Cache, survey: Survey<T>) -> Result<Survey<T>> {
    if survey.answered == 0 {
        ensure!(survey.silent.is_empty(), "no instance has answered");
        check_namespace(cache).await?;
    }
    ensure!(survey.answered > 0, "no instance is connected, so there is nobody to ask");
    Ok(survey)
}

fn in_words(off: &SwitchedOff) -> String {
    match off {
        SwitchedOff { all: true, .. } => "off".into(),
        SwitchedOff { layers, .. } if layers.is_empty() => "on".into(),
        SwitchedOff { layers, .. } => format!("on, except for {}", listed(layers)),
    }
}

/// Entries and counts mean something else while the cache is off.
fn warn_if_off(report: &mut Report, cache: &Cache) {
    let off = cache.switched_off();
    if off != SwitchedOff::default() {
        report.warn(format!("the cache is {}", in_words(&off)));
    }
}
