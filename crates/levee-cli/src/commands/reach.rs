//! Which instances a purge or a switch has reached.

use tower_levee_core::{Cache, Member};

/// A change stops waiting for an instance whose membership ends, so it can succeed without that one.
pub struct Reach {
    pub instances: usize,
    /// One for each instance that was a member before the change, and does not answer after it.
    pub warnings: Vec<String>,
}

impl Reach {
    pub async fn after_change(cache: &Cache, members_before: &[Member]) -> Self {
        // A change that has been confirmed stays so if Redis goes away now.
        let Ok(survey) = cache.fleet().members().await else {
            return Self { instances: members_before.len(), warnings: Vec::new() };
        };
        let ids = members_before.iter().map(|member| format!("{:016x}", member.id));
        let lost = ids.filter(|id| survey.found.iter().all(|member| member.id != *id));
        let warning = |id| format!("member {id} does not answer, and will follow if it comes back");
        Self { instances: survey.answered, warnings: lost.map(warning).collect() }
    }
}
