//! `HttpCacheLayer`, as its users meet it.

mod bodies;
mod conditional;
mod echo;
mod extensions;
mod freshness;
mod inputs;
mod keys;
mod logins;
mod neighbours;
mod options;
mod placement;
mod post;
mod privacy;
mod ranges;
mod revalidation;
mod secrets;
mod site;
mod stacking;
mod stale;
mod status;
mod tags;
mod tiers;
mod traffic;
mod variants;
mod wire;
mod writes;
