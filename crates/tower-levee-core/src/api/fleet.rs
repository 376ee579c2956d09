//! Asking the whole fleet.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::Cache;
use crate::instance::Parts;
use crate::model::Tag;
use crate::operations::*;
use crate::telemetry::{Check, Subject};

/// Asks every member of a fleet through Redis, and adds up their answers. See [`Cache::fleet`].
///
/// A member that has not answered after 5 s, or whose membership has ended, is listed as
/// [silent](Survey::silent). Each method fails if Redis cannot be reached. Without Redis, the one
/// instance answers. Instances of release 0.1.0 are not members.
#[derive(Clone, Debug)]
pub struct Fleet {
    cache: Cache,
}

impl Fleet {
    pub(super) fn new(cache: Cache) -> Self {
        Self { cache }
    }

    /// Whether an instance is running in this namespace, or Redis has a trace of one. If not, the
    /// namespace or the database is most likely misspelt.
    pub async fn exists(&self) -> Result<bool, FleetError> {
        let parts = self.parts();
        let Some(session) = connected(parts).await? else { return Ok(true) };
        Ok(parts.link.member_count() > 0
            || session.servers().await?.iter().any(|server| server.seal.is_some())
            || session.has_token(Tag::NAMESPACE).await?)
    }

    /// What each member says of itself, the longest running first.
    pub async fn members(&self) -> Result<Survey<Vec<MemberInfo>>, FleetError> {
        let parts = self.parts();
        let counter = match connected(parts).await? {
            Some(session) => session.send(|remote| remote.counter()).await?,
            None => None,
        };
        let question = Question::Member(counter.map(|it| (it.epoch, it.number)));
        let Survey { found, answered, silent } = survey(parts, &question).await?;
        let mut found = Vec::from_iter(found.into_iter().map(|(it, lag)| MemberInfo { lag, ..it }));
        found.sort_by_key(|member| std::cmp::Reverse(member.uptime));
        Ok(Survey { found, answered, silent })
    }

    /// [`Cache::inspect`] on every member.
    pub async fn inspect(&self, url: &str) -> Result<Survey<Vec<EntryInfo>>, FleetError> {
        self.entries(Subject::Url(url.to_owned())).await
    }

    /// [`Cache::inspect_key`] on every member, in one layer or in all.
    pub async fn inspect_key(
        &self,
        layer: Option<&str>,
        key: &str,
    ) -> Result<Survey<Vec<EntryInfo>>, FleetError> {
        self.entries(Subject::Key(layer.map(str::to_owned), key.to_owned())).await
    }

    /// [`Cache::top`] on every member.
    pub async fn top(&self) -> Result<Survey<Top>, FleetError> {
        self.ask(Question::Top, merge_top).await
    }

    /// [`Cache::uncached`] on every member.
    pub async fn uncached(&self) -> Result<Survey<Vec<Uncached>>, FleetError> {
        self.ask(Question::Uncached, |all: Vec<Vec<_>>| merge_uncached(all.concat())).await
    }

    /// Checks the connection, Redis's version, ACL, eviction policy, topology and round trip, and the
    /// members. A failure to connect is a finding too.
    pub async fn diagnose(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        let examine = async {
            if let Some(session) = connected(self.parts()).await? {
                checks = session.control()?.diagnose().await?;
            }
            checks.extend(self.check_members().await?);
            Ok::<_, FleetError>(())
        };
        if let Err(error) = examine.await {
            let remedy = error.remedy().unwrap_or("check Redis's log and the user's ACL");
            checks.push(Check::failed("connection", error.to_string(), remedy));
        }
        checks
    }

    async fn check_members(&self) -> Result<Vec<Check>, FleetError> {
        let check = |finding: String, remedy: &str| Check::warning("fleet", finding, remedy);
        if !self.exists().await? {
            let remedy = "check the spelling of the namespace, and the database in the URL";
            return Ok(vec![check("Redis has no trace of this namespace".into(), remedy)]);
        }
        let Survey { found, answered, silent } = self.members().await?;
        let mut checks = Vec::new();
        for MemberInfo { id, trouble, remedy, .. } in found {
            let failed =
                |it| Check::failed("fleet", format!("{id}: {it}"), remedy.unwrap_or_default());
            checks.extend(trouble.map(failed));
        }
        let remedy = "see whether it is frozen or overloaded, since purges wait for it";
        checks.extend(silent.iter().map(|id| check(format!("{id} does not answer"), remedy)));
        if answered == 0 && checks.is_empty() {
            let remedy = "see whether `health()` in the service says that it is connected";
            checks.push(check("no instance is connected".into(), remedy));
        }
        if self.cache.switched_off() != SwitchedOff::default() {
            checks.push(check("the cache or a layer is turned off".into(), "run `levee on`"));
        }
        if checks.is_empty() {
            checks.push(Check::passed("fleet", format!("all members are healthy ({answered})")));
        }
        Ok(checks)
    }

    async fn entries(&self, subject: Subject) -> Result<Survey<Vec<EntryInfo>>, FleetError> {
        self.ask(Question::Inspect(subject), |all: Vec<Vec<_>>| merge_entries(all.concat())).await
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        question: Question,
        merge: impl FnOnce(Vec<T>) -> T,
    ) -> Result<Survey<T>, FleetError> {
        let Survey { found, answered, silent } = survey(self.parts(), &question).await?;
        Ok(Survey { found: merge(found.into_iter().map(|(it, _)| it).collect()), answered, silent })
    }

    fn parts(&self) -> &Arc<Parts> {
        self.cache.instance().start();
        self.cache.parts()
    }
}
