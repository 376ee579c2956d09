//! `levee doctor`

use serde_json::json;
use tower_levee_core::{Cache, Severity};

use crate::output::Report;

pub async fn run(cache: &Cache) -> Report {
    let checks = cache.fleet().diagnose().await;
    let mut report = Report::new(json!({ "checks": checks }));
    for check in &checks {
        let severity = match check.severity {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::Failed => "FAILED",
        };
        report.row(&[&severity, &check.name, &check.finding]);
        if let Some(remedy) = &check.remedy {
            report.row(&[&"", &"", &format!("remedy: {remedy}")]);
        }
    }
    report.is_failure = checks.iter().any(|check| check.severity == Severity::Failed);
    report
}
