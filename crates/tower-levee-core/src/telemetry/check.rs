//! One finding of a diagnosis.

use serde::Serialize;

/// What [`Fleet::diagnose`](crate::Fleet::diagnose) has found about one part of the setup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was checked, such as `acl`.
    pub name: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What was found. It holds no password.
    pub finding: String,
    /// What to do about it, unless it has passed.
    pub remedy: Option<String>,
}

/// How much the finding of a [`Check`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Nothing is wrong.
    Ok,
    /// The cache works, but not as well as it could.
    Warning,
    /// The cache does not work as it should.
    Failed,
}

impl Check {
    pub(crate) fn passed(name: &'static str, finding: impl Into<String>) -> Self {
        Self { name, severity: Severity::Ok, finding: finding.into(), remedy: None }
    }

    pub(crate) fn warning(
        name: &'static str,
        finding: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { severity: Severity::Warning, ..Self::failed(name, finding, remedy) }
    }

    pub(crate) fn failed(
        name: &'static str,
        finding: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        let (finding, remedy) = (finding.into(), Some(remedy.into()));
        Self { name, severity: Severity::Failed, finding, remedy }
    }
}
