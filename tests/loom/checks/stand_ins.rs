//! What the files under test import from the rest of the engine.

pub mod runtime {
    pub(crate) use crate::engine::clock::{AtomicTime, Clock, Time};

    /// The engine's stripes depend on the number of cores and on real threads. Here there are two,
    /// and a thread starts on the first unless it moves.
    pub mod stripe {
        use std::cell::Cell;

        const COUNT: usize = 2;

        loom::thread_local! {
            static MINE: Cell<usize> = Cell::new(0);
        }

        pub struct Striped<T>([T; COUNT]);

        impl<T> Striped<T> {
            pub fn new(mut make: impl FnMut() -> T) -> Self {
                Self(std::array::from_fn(|_| make()))
            }

            pub fn mine(&self) -> &T {
                &self.0[MINE.with(Cell::get) % COUNT]
            }

            pub fn iter(&self) -> impl Iterator<Item = &T> {
                self.0.iter()
            }
        }

        pub fn count() -> usize {
            COUNT
        }

        pub fn move_to_next() {
            MINE.with(|mine| mine.set(mine.get() + 1));
        }
    }
}

pub mod config {
    #[derive(Default)]
    pub struct Config {
        pub beta: f64,
        pub memory_ttl: Option<std::time::Duration>,
        pub clock: super::runtime::Clock,
        pub random: Random,
    }

    impl Config {
        pub fn membership(&self) -> std::time::Duration {
            self.memory_ttl.unwrap_or_default()
        }
    }

    #[derive(Default)]
    pub struct Random;

    impl Random {
        pub fn draw(&self) -> f64 {
            0.0
        }
    }
}

/// Only `memory/hit.rs` needs this, and no check runs that file.
pub mod telemetry {
    pub enum Event {
        MemoryHit,
        Stale,
    }

    pub struct Meter;

    impl Meter {
        pub fn count_request(&self, _: Event, _: &crate::model::Key) {}
    }
}
