//! What the test suites share. Each suite is a folder under `tests/`.

pub mod checker;
pub mod fleet;
pub mod process;
pub mod site;
pub mod web;

/// Compiles and runs every Rust snippet of the manual.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident = $path:literal,)*) => {
            $(#[doc = include_str!(concat!("../../", $path))] mod $name {})*
        };
    }

    pages! {
        readme = "README.md",
        grpc = "docs/grpc.md",
        guide = "docs/guide.md",
        http = "docs/http.md",
        invalidation = "docs/invalidation.md",
        keys = "docs/keys.md",
        nesting = "docs/nesting.md",
        operating = "docs/operating.md",
        origin = "docs/origin.md",
        redis = "docs/redis.md",
        settings = "docs/settings.md",
        telemetry = "docs/telemetry.md",
        values = "docs/values.md",
    }
}
