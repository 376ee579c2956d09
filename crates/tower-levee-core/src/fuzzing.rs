//! Checks on the parsers of what comes from Redis, for any input. Each panics on a fault.

use std::sync::Arc;

use bytes::{BufMut, Bytes};

use crate::config::Config;
use crate::invalidation::{Bus, Ledger};
use crate::model::{Entry, Key, Source, Start, Tag, Trust, may_serve};
use crate::remote::format;
use crate::remote::redis::wire;
use crate::runtime::Time;

/// Whatever decodes as an entry survives being encoded again, and can be aged.
pub fn entry(data: &[u8]) {
    let key = Key::new(&[], Tag::NAMESPACE);
    let config = Config { memory_ttl: Some(Config::MEMORY_TTL_WITH_REDIS), ..Config::default() };
    let _ = format::decode(&key, &Bytes::copy_from_slice(data), &config);
    let mut values = format::with_checksums(&key, data).into_iter();
    let Some(record) = values.find_map(|value| format::decode(&key, &value, &config)) else {
        return;
    };
    let payload = |out: &mut Vec<u8>| out.put_slice(&record.payload);
    let again = format::encode(&key, &record.meta, record.checked, 0, payload, &config);
    let again = again.with_tokens(&record.tokens);
    assert_eq!(format::decode(&key, &again, &config).as_ref(), Some(&record));

    let start = Start { position: 0, time: Time(0) };
    let entry = Entry::new(key, Arc::new(()), 0, record.meta, start, &config);
    let trust = Trust { confirmed_until: Time(0), is_connected: false, has_failed: false };
    let _ = may_serve(&entry, Source::Memory, false, trust, (Time(0), Time(0)));
    let _ = (entry.claim_upkeep(Time(0), trust, &config), entry.retention_left(Time(0)));
}

/// Each line is a message. The bus moves only to the next announcement, or else ends everything.
pub fn bus(data: &[u8]) {
    let ledger = Arc::new(Ledger::new());
    let bus = Bus::new(1, ledger.clone(), Arc::default());
    for text in data.split(|&byte| byte == b'\n') {
        let _ = (
            wire::parse_load_ended(text),
            wire::parse_direct(text, false),
            wire::parse_seal(text),
            wire::parse_tokens(text),
        );
        let Some((position, announcement)) = wire::parse_announcement(text) else {
            continue;
        };
        let (heard, since) = (bus.heard(), ledger.position());
        bus.hear(position, &announcement);
        if bus.heard() != heard && !heard.is_some_and(|heard| position.follows(heard)) {
            assert_eq!(bus.heard(), Some(position));
            assert!(ledger.has_any_since(&[Tag::NAMESPACE], since));
        }
    }
}
