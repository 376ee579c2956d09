//! Fails unless `changes.txt` accounts for each change to the released API that could break a program.
//! `tests/compatibility` runs it, with two directories of rustdoc JSON.

mod listing;

use std::collections::BTreeSet;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use self::listing::Listing;

const CHANGES: &str = include_str!("../changes.txt");
const CHANGELOG: &str = include_str!("../../../CHANGELOG.md");

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let directories: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [released, current] = &directories[..] else {
        return Err("usage: levee-api RELEASED CURRENT".into());
    };
    let found = Listing::read(released)?.differences(&Listing::read(current)?);
    let listed = listed_changes()?;
    if found == listed {
        println!("tests/api/changes.txt accounts for all {} changed lines.", found.len());
        return Ok(ExitCode::SUCCESS);
    }
    for (heading, lines) in [
        ("These could break a program. Undo them, or list them in", &found - &listed),
        ("These no longer hold. Take them out of", &listed - &found),
    ] {
        if !lines.is_empty() {
            eprintln!("{heading} tests/api/changes.txt:\n{}", Vec::from_iter(lines).join("\n"));
        }
    }
    Ok(ExitCode::FAILURE)
}

/// It is an error if a change has neither a step in the changelog nor a reason to need none.
fn listed_changes() -> Result<BTreeSet<String>, String> {
    let sections = CHANGELOG.split("\n#").filter(|section| section.starts_with("## Upgrading"));
    let steps: String = sections.collect();
    let mut listed = BTreeSet::new();
    for paragraph in CHANGES.split("\n\n") {
        let mut lines = paragraph.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let Some(heading) = lines.next() else { continue };
        match heading.split_once(": ") {
            Some(("compatible", _)) => {}
            Some(("upgrade", step)) if steps.contains(&format!("- **{step}")) => {}
            Some(("upgrade", step)) => return Err(format!("CHANGELOG.md has no step: {step}")),
            _ => return Err(format!("expected `upgrade: ` or `compatible: ` before: {heading}")),
        }
        listed.extend(lines.map(str::to_owned));
    }
    Ok(listed)
}
