//! A letter on an instance's own channel: `?` for a question or `!` for an answer, eight bytes each of
//! its sender and its number, and its content. The first release is sent none, since it is no member.

use bytes::Bytes;

use crate::remote::{Letter, MemberId};

pub(super) fn write(letter: &Letter) -> Bytes {
    let Letter { is_answer, from, number, content } = letter;
    let mark = if *is_answer { b"!" } else { b"?" };
    [&mark[..], &from.to_be_bytes(), &number.to_be_bytes(), content].concat().into()
}

pub(super) fn parse(text: &[u8]) -> Option<Letter> {
    let (&mark, rest) = text.split_first().filter(|(mark, _)| b"?!".contains(mark))?;
    let (&from, rest) = rest.split_first_chunk()?;
    let (&number, content) = rest.split_first_chunk()?;
    Some(Letter {
        is_answer: mark == b'!',
        from: MemberId::from_be_bytes(from),
        number: u64::from_be_bytes(number),
        content: content.to_vec(),
    })
}
