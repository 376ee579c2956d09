//! Compressing payloads for Redis, where that pays.

use std::cell::RefCell;

use zstd::bulk::{Compressor, Decompressor};

/// Below this, the saving is small beside what Redis spends on any key, and inflating slows each hit.
const SMALLEST: usize = 1536;

/// zstd's fastest ordinary level. It also gives up soonest on what is compressed already.
const LEVEL: i32 = 1;

/// What a payload may have besides the body or value that `max_entry_size` bounds.
const LARGEST_HEAD: usize = 1 << 20;

thread_local! {
    // Making a context costs more than a small payload does.
    static COMPRESSOR: RefCell<Compressor<'static>> = Compressor::new(LEVEL).expect("the level exists").into();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// `None` unless it saves an eighth.
pub(super) fn compress(plain: &[u8]) -> Option<Vec<u8>> {
    if plain.len() < SMALLEST {
        return None;
    }
    let most = plain.len() - plain.len() / 8;
    let mut frame = Vec::with_capacity(most);
    let written = COMPRESSOR.with_borrow_mut(|it| it.compress_to_buffer(plain, &mut frame));
    written.is_ok_and(|len| len <= most).then_some(frame)
}

/// `None` unless `frame` holds exactly `len` bytes, and an entry may be as large.
pub(super) fn inflate(frame: &[u8], len: usize, max_entry_size: usize) -> Option<Vec<u8>> {
    if len > max_entry_size + LARGEST_HEAD {
        return None;
    }
    let mut plain = Vec::with_capacity(len);
    let written = DECOMPRESSOR.with_borrow_mut(|it| it.decompress_to_buffer(frame, &mut plain));
    (written.ok()? == len).then_some(plain)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn what_is_small_or_does_not_shrink_is_left_alone() {
        let mut noise = vec![0; 100_000];
        rand::rngs::StdRng::seed_from_u64(1).fill_bytes(&mut noise);
        assert_eq!((compress(&noise), compress(&[7; SMALLEST - 1])), (None, None));
        assert!(compress(&[7; SMALLEST]).is_some());
    }

    #[test]
    fn a_frame_inflates_only_to_its_stated_length_and_within_the_limit() {
        let plain = vec![7; 3 << 20];
        let frame = compress(&plain).unwrap();
        assert!(inflate(&frame, plain.len(), 2 << 20) == Some(plain.clone()));
        for (len, limit) in [(plain.len(), 1 << 20), (1000, 2 << 20), (plain.len() + 1, 4 << 20)] {
            assert!(inflate(&frame, len, limit).is_none(), "{len} within {limit}");
        }
    }
}
