//! One `redis-server` process.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

pub(super) const CONFIG_FILE: &str = "redis.conf";
pub(super) const LOG_FILE: &str = "redis.log";

/// The major and minor version of the server that the tests run.
pub fn server_version() -> (u32, u32) {
    static VERSION: LazyLock<(u32, u32)> = LazyLock::new(|| {
        let output = Command::new(binary()).arg("--version").output().unwrap_or_else(cannot_run);
        let text = String::from_utf8_lossy(&output.stdout);
        let parse = || {
            let mut numbers = text.split_once(" v=")?.1.split('.');
            Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
        };
        parse().unwrap_or_else(|| panic!("{:?} gives no version: {text}", binary()))
    });
    *VERSION
}

fn binary() -> OsString {
    std::env::var_os("LEVEE_REDIS_SERVER").unwrap_or("redis-server".into())
}

fn cannot_run<T>(error: io::Error) -> T {
    panic!(
        "cannot run {:?}: {error}. Run the tests with `tests/run`, which installs Redis, or set \
         LEVEE_REDIS_SERVER to a Redis 6.2 or later server binary",
        binary()
    )
}

/// Killed when dropped.
#[derive(Debug)]
pub(super) struct Process {
    child: Child,
    frozen: bool,
}

impl Process {
    pub(super) fn spawn(dir: &Path, args: &[String]) -> Self {
        let log = File::create(dir.join(LOG_FILE)).expect("cannot create the server's log");
        let child = Command::new(binary())
            .arg(dir.join(CONFIG_FILE))
            .args(args)
            .stdin(Stdio::null())
            .stderr(log.try_clone().expect("cannot share the server's log"))
            .stdout(log)
            .spawn()
            .unwrap_or_else(cannot_run);
        Self { child, frozen: false }
    }

    pub(super) fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub(super) fn is_frozen(&self) -> bool {
        self.frozen
    }

    /// Returns only once the process has stopped, so that it answers nothing sent afterwards.
    pub(super) fn freeze(&mut self) {
        if !self.frozen {
            waitpid(self.signal(Signal::SIGSTOP), Some(WaitPidFlag::WUNTRACED))
                .expect("the server did not stop");
            self.frozen = true;
        }
    }

    pub(super) fn thaw(&mut self) {
        self.signal(Signal::SIGCONT);
        self.frozen = false;
    }

    fn signal(&mut self, signal: Signal) -> Pid {
        assert!(!self.has_exited(), "the server has exited");
        let pid = Pid::from_raw(self.child.id().cast_signed());
        kill(pid, signal).expect("cannot signal the server");
        pid
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
