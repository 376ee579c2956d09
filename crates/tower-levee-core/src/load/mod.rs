//! Loads: who runs one, how many run at once, and how one ends.

mod contract;
mod flight;
mod hit_for_pass;
mod lease;
mod room;
mod routes;
mod scope;
mod slots;
mod stages;

pub use self::{contract::*, room::*, routes::*};
pub(crate) use self::{flight::*, hit_for_pass::*, lease::*, scope::*, slots::*, stages::*};
