//! Keeping the client to one core.

use std::fs;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// Runs `work` with every thread of this process on one core, and the server on another if there
/// is one. A client that hands work to other threads then gains nothing by it.
pub(crate) fn apart_from<T>(server: Pid, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let allowed = sched_getaffinity(Pid::this())?;
    let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    let first = cores.next().context("no core is allowed")?;
    confine(Pid::this(), &only(first)?)?;
    confine(server, &only(cores.next_back().unwrap_or(first))?)?;
    let output = work();
    confine(Pid::this(), &allowed)?;
    confine(server, &allowed)?;
    output
}

fn only(core: usize) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    set.set(core)?;
    Ok(set)
}

fn confine(process: Pid, cores: &CpuSet) -> Result<()> {
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        let thread = Pid::from_raw(thread?.file_name().to_string_lossy().parse()?);
        match sched_setaffinity(thread, cores) {
            // A thread may end between the listing and its turn.
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
