//! The manual's recipes and links. Each recipe's module includes the code of its page, supplies the
//! types that stand for the reader's own, and checks what the page says.

/// The Rust blocks of a page in `docs/recipes`, which `build.rs` has copied out.
macro_rules! recipe {
    ($page:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $page, ".rs"));
    };
}

mod cdn;
mod deploys;
mod extractor_auth;
mod graphql;
mod health_checks;
mod http_clients;
mod links;
mod lists;
mod purging;
mod sessions;
mod static_files;
mod support;
mod tenants;
