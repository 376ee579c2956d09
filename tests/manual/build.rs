//! Copies the Rust blocks of each page in `docs/recipes` to a file of the same name, which that
//! recipe's tests include. So the code that is tested is the code that the page shows.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

const RECIPES: &str = "../../docs/recipes";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={RECIPES}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for page in fs::read_dir(RECIPES)? {
        let page = page?;
        if page.path().extension().is_some_and(|extension| extension == "md") {
            let name = Path::new(&page.file_name()).with_extension("rs");
            fs::write(out.join(name), rust_blocks(&fs::read_to_string(page.path())?))?;
        }
    }
    Ok(())
}

/// Each line keeps its number, so that an error points at its place on the page.
fn rust_blocks(page: &str) -> String {
    let mut code = String::new();
    let mut is_rust = false;
    for (event, span) in Parser::new(page).into_offset_iter() {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                is_rust = &*language == "rust";
            }
            Event::End(TagEnd::CodeBlock) => is_rust = false,
            Event::Text(text) if is_rust => {
                let skipped = page[..span.start].lines().count() - code.lines().count();
                code += &"\n".repeat(skipped);
                code += &text;
            }
            _ => {}
        }
    }
    code
}
