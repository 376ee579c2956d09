//! The text of messages. Every release must read every other's, because purges cross a deploy.
//!
//! | Message | Words, all in hex but the number and the outcome |
//! |---|---|
//! | bus counter | `<epoch> <number>` |
//! | announcement | `<epoch> <number> <batch> <tag>...`, with `+` after the batch for the first of two |
//! | echo | `<epoch> <number> <heartbeat>` |
//! | end of a load | `<key name> <outcome>` |

use bytes::Bytes;
use hex::FromHex;

use crate::model::{KeyName, Tag};
use crate::remote::{Announcement, Message, Outcome, Position};

const OUTCOMES: [(Outcome, &str); 5] = [
    (Outcome::Stored, "stored"),
    (Outcome::Failed, "failed"),
    (Outcome::Uncacheable, "uncacheable"),
    (Outcome::NotStored, "not-stored"),
    (Outcome::TooLarge, "too-large"),
];

pub(crate) fn parse_position(text: &[u8]) -> Option<Position> {
    take_position(&mut str::from_utf8(text).ok()?.split(' '))
}

fn take_position<'a>(words: &mut impl Iterator<Item = &'a str>) -> Option<Position> {
    let epoch = u64::from_str_radix(words.next()?, 16).ok()?;
    Some(Position { epoch, number: words.next()?.parse().ok()? })
}

/// An announcement without its position, which Redis adds.
pub(super) fn announcement(announcement: &Announcement) -> Bytes {
    let mark = if announcement.is_first { "+" } else { "" };
    let mut words = vec![format!("{:x}{mark}", announcement.batch)];
    words.extend(announcement.tags.iter().map(|tag| hex::encode(tag.0)));
    words.join(" ").into()
}

pub(crate) fn parse_announcement(text: &[u8]) -> Option<Message> {
    let mut words = str::from_utf8(text).ok()?.split(' ');
    let position = take_position(&mut words)?;
    let batch = words.next()?;
    let announcement = Announcement {
        is_first: batch.ends_with('+'),
        batch: u64::from_str_radix(batch.trim_end_matches('+'), 16).ok()?,
        tags: words.map(|word| FromHex::from_hex(word).ok().map(Tag)).collect::<Option<_>>()?,
    };
    Some(Message::Announcement(position, announcement))
}

pub(crate) fn parse_echo(text: &[u8]) -> Option<Message> {
    let mut words = str::from_utf8(text).ok()?.split(' ');
    Some(Message::Echo(take_position(&mut words)?, u64::from_str_radix(words.next()?, 16).ok()?))
}

pub(super) fn load_ended(key: KeyName, outcome: Outcome) -> Bytes {
    let word = OUTCOMES.iter().find(|(listed, _)| *listed == outcome).map_or("", |(_, word)| word);
    format!("{} {word}", hex::encode(key)).into()
}

pub(crate) fn parse_load_ended(text: &[u8]) -> Option<Message> {
    let (key, word) = str::from_utf8(text).ok()?.split_once(' ')?;
    let &(outcome, _) = OUTCOMES.iter().find(|(_, listed)| *listed == word)?;
    Some(Message::LoadEnded(FromHex::from_hex(key).ok()?, outcome))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_announcement_is_this_text() {
        let sent = Announcement { batch: 31, is_first: true, tags: vec![Tag([1; 16])] };
        let text = format!("1f+ {}", "01".repeat(16));
        assert_eq!(announcement(&sent), text);
        let heard = parse_announcement(format!("a 6 {text}").as_bytes());
        assert_eq!(heard, Some(Message::Announcement(Position { epoch: 10, number: 6 }, sent)));
    }

    #[test]
    fn an_announcement_without_a_position_cannot_be_read() {
        for position in ["a x", ""] {
            let text = format!("{position} 1f {}", "01".repeat(16));
            assert_eq!(parse_announcement(text.as_bytes()), None, "{position}");
        }
    }
}
