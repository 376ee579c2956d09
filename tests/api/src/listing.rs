//! A public API as lines of text, and the differences between two that could break a program.

use std::collections::BTreeSet;
use std::path::Path;

use public_api::PublicItem;
use public_api::tokens::Token;

const CRATES: [&str; 2] = ["tower_levee", "tower_levee_core"];

/// One line for each item, field, variant and implementation.
pub struct Listing(BTreeSet<String>);

impl Listing {
    /// `directory` has the rustdoc JSON of both crates.
    pub fn read(directory: &Path) -> public_api::Result<Self> {
        let mut lines = BTreeSet::new();
        for name in CRATES {
            let json = directory.join(name).with_extension("json");
            let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true);
            lines.extend(api.build()?.items().filter(|item| is_promise(item)).map(line_of));
        }
        Ok(Self(lines))
    }

    /// `- ` and each line that `new` lacks. `+ ` and each line that takes the place of one, or that
    /// adds to what a program may have matched, built or implemented in full.
    pub fn differences(&self, new: &Self) -> BTreeSet<String> {
        let removed: Vec<_> = self.0.difference(&new.0).collect();
        let replaced: BTreeSet<_> = removed.iter().map(|line| name_of(line)).collect();
        let added = (new.0.difference(&self.0))
            .filter(|line| replaced.contains(&name_of(line)) || self.is_extended_by(line));
        let removed = removed.iter().map(|line| format!("- {line}"));
        removed.chain(added.map(|line| format!("+ {line}"))).collect()
    }

    /// Whether `line` is a new member of a trait, or of a type that is not `#[non_exhaustive]`.
    fn is_extended_by(&self, line: &str) -> bool {
        let name = name_of(line);
        let Some((parent, _)) = name.rsplit_once("::") else { return false };
        let is_field_or_variant = line.starts_with("pub tower_levee");
        self.0.iter().filter(|old| name_of(old) == parent).any(|old| {
            old.starts_with("pub trait ") || (is_field_or_variant && old.starts_with("pub "))
        })
    }
}

/// The seam between the crates is not stable, and no program relies on a trait being absent.
/// pin-project's `Unpin` names a private type, and so shows nothing.
fn is_promise(item: &PublicItem) -> bool {
    let line = item.to_string();
    let name = name_of(&line);
    !(name.contains("::front_end") || name.starts_with("impl !") || line.contains("'__pin"))
}

/// Leaves out the modules of other crates, since rustdoc names even their private ones.
fn line_of(item: &PublicItem) -> String {
    let tokens: Vec<_> = item.tokens().collect();
    let (mut line, mut rest, mut root) = (String::new(), &tokens[..], None);
    loop {
        match rest {
            [Token::Identifier(name), Token::Symbol(colons), tail @ ..] if colons == "::" => {
                let is_crate = root.is_none();
                let root = *root.get_or_insert(name.as_str());
                if root == CRATES[0] || (is_crate && !["core", "alloc", "std"].contains(&root)) {
                    line.extend([name, "::"]);
                }
                rest = tail;
            }
            [token, tail @ ..] => {
                line += token.text();
                (rest, root) = (tail, None);
            }
            [] => return line,
        }
    }
}

/// The path of an item, or `impl Trait for Type`, without generics.
fn name_of(line: &str) -> String {
    let mut depth = 0;
    let is_outside_generics = |&letter: &char| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        depth == 0 && letter != '>'
    };
    let bare: String = line.replace("->", "").chars().filter(is_outside_generics).collect();
    let bare = bare.split(" where ").next().unwrap_or_default();
    if bare.starts_with("impl ") {
        return bare.to_owned();
    }
    let path = bare.split([' ', '(']).find(|word| word.starts_with(CRATES[0]));
    path.unwrap_or(bare).trim_end_matches(':').to_owned()
}
