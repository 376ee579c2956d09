//! Real JSON, which nobody here wrote or tuned.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::program;

const SIZES: RangeInclusive<usize> = 3_000..=30_000;

/// The documents of 3 to 30 kB among the `.json` files in `directory`, or else among the packages
/// that `cargo metadata` describes. There is at least one.
pub(crate) fn documents(directory: Option<&Path>) -> Result<Vec<Bytes>> {
    let mut documents = match directory {
        Some(path) => files(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => packages()?,
    };
    documents.retain(|document| SIZES.contains(&document.len()));
    ensure!(!documents.is_empty(), "there is no JSON document of 3 to 30 kB");
    Ok(documents)
}

/// The same documents, one after another.
pub(crate) fn text(directory: Option<&Path>) -> Result<String> {
    Ok(String::from_utf8(documents(directory)?.concat())?)
}

fn files(directory: &Path) -> Result<Vec<Bytes>> {
    let entries = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort();
    let read = |path: &Path| -> Result<Bytes> {
        let text = fs::read_to_string(path)?;
        serde_json::from_str::<IgnoredAny>(&text)?;
        Ok(text.into())
    };
    paths.iter().map(|path| read(path).with_context(|| path.display().to_string())).collect()
}

fn packages() -> Result<Vec<Bytes>> {
    let mut command = Command::new(env!("CARGO"));
    // The host's packages are the ones that building this program has already downloaded.
    command.args(["metadata", "--format-version=1", "--offline", "--filter-platform=host-tuple"]);
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    let metadata: Value = serde_json::from_str(&program::last_line(&mut command)?)?;
    let packages = metadata["packages"].as_array().context("cargo listed no packages")?;
    Ok(packages.iter().map(|package| package.to_string().into()).collect())
}
