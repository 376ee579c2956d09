//! One instance: the parts, and the ways that requests take through them.

mod fetch;
mod invalidate;
mod lead;
mod lifecycle;
mod read;
mod refresh;
mod state;
mod store;
mod turn;

pub(crate) use self::fetch::event;
pub(crate) use self::state::{Engine, Query};
