//! What things cost in memory.

/// The two counts before the value of an `Arc`.
const ARC_HEADER: usize = 2 * size_of::<usize>();

/// What an allocation of `bytes` takes from glibc's heap. Other allocators differ little.
pub const fn allocation(bytes: usize) -> usize {
    match bytes {
        0 => 0,
        1..24 => 32,
        _ => (bytes + 8).next_multiple_of(16),
    }
}

/// The same for an `Arc` of a value of `bytes`.
pub(super) const fn arc_allocation(bytes: usize) -> usize {
    allocation(ARC_HEADER + bytes)
}
