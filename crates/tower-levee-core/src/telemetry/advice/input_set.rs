//! Sets of a layer's inputs.

use std::ops::{BitAnd, BitOr, Sub};

/// One bit for each input, by the number that the layer's evidence has given it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct InputSet(u64);

impl InputSet {
    pub const NONE: Self = Self(0);
    pub const CAPACITY: usize = u64::BITS as usize;

    pub fn of(number: u8) -> Self {
        Self(1 << number)
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn contains(self, other: Self) -> bool {
        self & other == other
    }

    pub fn numbers(self) -> impl Iterator<Item = u8> {
        (0..Self::CAPACITY as u8).filter(move |&number| self.contains(Self::of(number)))
    }
}

impl BitOr for InputSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for InputSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for InputSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// Their union.
impl FromIterator<Self> for InputSet {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::NONE, BitOr::bitor)
    }
}
