//! `HttpCacheLayer`, as its users meet it.

mod bodies;
mod conditional;
mod freshness;
mod keys;
mod neighbours;
mod placement;
mod post;
mod privacy;
mod ranges;
mod site;
mod stacking;
mod stale;
mod status;
mod tags;
mod tiers;
mod variants;
mod wire;
mod writes;
