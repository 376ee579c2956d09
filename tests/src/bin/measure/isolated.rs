//! Cases that run in a process of their own, so that no earlier work has grown their heap, and what
//! Linux says that this process has used.

use std::fs::read_to_string;
use std::process::Stdio;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::process::Command;

use crate::setup::this_program;

const VARIABLE: &str = "LEVEE_CASE";

pub fn is_child() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// Runs `scenario` in a new process, where it must call [`serve`], and gives the result of `case`.
pub async fn run<R: DeserializeOwned>(scenario: &str, case: impl Serialize) -> R {
    let child = Command::new(this_program())
        .arg(scenario)
        .env(VARIABLE, serde_json::json!(case).to_string())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let output = child.expect("cannot start a child").wait_with_output().await.expect("a pipe");
    serde_json::from_slice(&output.stdout).expect("the child died")
}

/// Does the case that this process was started for, and hands its result to the parent.
pub async fn serve<C: DeserializeOwned, R: Serialize>(work: impl AsyncFnOnce(C) -> R) {
    let case = serde_json::from_str(&std::env::var(VARIABLE).expect("a case")).expect("JSON");
    println!("{}", serde_json::json!(work(case).await));
}

/// The most bytes that have been resident. The kernel keeps this mark, so no peak is missed.
pub fn peak_resident() -> u64 {
    peak_resident_of(std::process::id())
}

/// The same for another process.
pub fn peak_resident_of(process: u32) -> u64 {
    let status = read_to_string(format!("/proc/{process}/status")).expect("Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("a peak");
    1024 * field(line, 0)
}

/// The minor page faults so far.
pub fn page_faults() -> u64 {
    let stat = read_to_string("/proc/self/stat").expect("Linux");
    let (_, after_name) = stat.rsplit_once(')').expect("the program's name");
    field(after_name, 7)
}

fn field(line: &str, index: usize) -> u64 {
    line.split_whitespace().nth(index).and_then(|it| it.parse().ok()).expect("a number")
}
