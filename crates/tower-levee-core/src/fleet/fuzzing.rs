//! Checks on the parsers of what comes from Redis, for any input. Each panics on a fault.

use std::sync::Arc;

use bytes::{BufMut, Bytes};

use super::bus::{Announcement, Bus, Position};
use super::format;
use super::wakes::Ending;
use crate::clock::Time;
use crate::config::Config;
use crate::entry::Entry;
use crate::key::Key;
use crate::ledger::Ledger;
use crate::tag::Tag;
use crate::telemetry::Telemetry;

/// Whatever decodes as an entry survives being encoded again, and can be aged.
pub fn entry(data: &[u8]) {
    let key = Key::new(&[], Tag::NAMESPACE);
    let _ = format::decode(key.digest(), &Bytes::copy_from_slice(data));

    // No fuzzer finds the digest or the checksum, so they are put in their places.
    let Some(&[.., low, high]) = data.first_chunk::<11>() else {
        return;
    };
    let Some((head, rest)) =
        data.split_at_checked(11 + 24 * usize::from(u16::from_le_bytes([low, high])))
    else {
        return;
    };
    let mut value = [head, key.digest(), rest].concat();
    value.put_u32_le(crc32fast::hash(&value));
    let Some(record) = format::decode(key.digest(), &value.into()) else {
        return;
    };
    let again = format::encode(key.digest(), &record.facts, &record.tokens, 0, |out| {
        out.put_slice(&record.payload)
    });
    assert_eq!(format::decode(key.digest(), &again).as_ref(), Some(&record));

    let config =
        Config { memory_ttl: Some(Config::MEMORY_TTL_WITH_REDIS), ..Config::new(String::new()) };
    let entry = Entry::new(key, Arc::new(()), 0, record.facts, 0, &config);
    entry.trust(Time(0), &config);
    let _ = (
        entry.standing(Time(0)),
        entry.claim_upkeep(Time(0), &config),
        entry.retention_left(Time(0)),
    );
}

/// Each line is a message. One that is not understood, or not the next, ends everything.
pub fn bus(data: &[u8]) {
    let ledger = Arc::new(Ledger::new());
    let telemetry = Arc::new(Telemetry::new("fuzz"));
    let bus = Bus::new(ledger.clone(), telemetry.clone(), std::time::Duration::from_secs(1));
    for message in data.split(|&byte| byte == b'\n') {
        let _ = (Ending::parse(message), Position::parse(message));
        let (heard, since) = (bus.heard(), ledger.position());
        bus.hear(message);
        let position = Announcement::parse(message).map(|announcement| announcement.position);
        assert_eq!(bus.heard(), position.or(heard));
        if position.is_none() || position == heard {
            assert!(ledger.names_any(&[Tag::NAMESPACE], since));
        }
    }
}
