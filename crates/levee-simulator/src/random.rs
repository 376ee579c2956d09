//! The source of every choice in a run.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// Gives the same sequence for the same seed on every platform.
#[derive(Debug)]
pub(crate) struct Random(Xoshiro256PlusPlus);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn number(&mut self) -> u64 {
        self.0.random()
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit as u64) as usize
    }

    /// True `percent` times in a hundred.
    pub fn chance(&mut self, percent: u32) -> bool {
        self.0.random_ratio(percent, 100)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Picks each choice as often as its weight says.
    pub fn pick_weighted<T: Copy>(&mut self, choices: &[(T, u32)]) -> T {
        choices.choose_weighted(&mut self.0, |&(_, weight)| weight).expect("some weight").0
    }

    /// A time from zero to `longest`, in the whole milliseconds that tokio's timer counts.
    pub fn up_to(&mut self, longest: Duration) -> Duration {
        ms(self.0.random_range(0..=longest.as_millis() as u64))
    }

    /// Like [`up_to`](Self::up_to), for one of several orders of magnitude, given in milliseconds.
    pub fn up_to_one_of(&mut self, longest: &[u64]) -> Duration {
        let longest = ms(self.pick(longest));
        self.up_to(longest)
    }
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
