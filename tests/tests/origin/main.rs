//! The origin's protection: no method, status, body or hang-up gets round collapsing or the limit.

mod budget;
mod collapsing;
mod failures;
mod following;
mod heads;
mod hit_for_pass;
mod large_bodies;
mod nested;
mod ranges;
mod slots;
mod soft_timeout;
mod support;
