//! `levee` as a process, against real servers and a running fleet.

mod database;
mod doctor;
mod purging;
mod recipe;
mod reports;
mod secrets;
mod transcript;

/// The shop example's own source. Only its database is a stand-in.
#[path = "../../../../examples/shop/src"]
mod shop {
    pub mod catalogue;
    pub mod layers;
    pub mod parts;
}

use std::path::Path;
use std::process::Stdio;

use levee_testkit::{Origin, within};
use levee_tests::fleet::MINUTE;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tower_levee::{Cache, CachePolicy, Cached};

use self::shop::parts;

const LEVEE: &str = env!("CARGO_BIN_EXE_levee");

#[derive(Debug)]
struct Ran {
    status: i32,
    out: String,
    err: String,
}

impl Ran {
    #[track_caller]
    fn success(self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    fn assert_fails_with(&self, message: &str) {
        assert!(self.status == 1 && self.err.contains(message), "{self:?}");
    }

    #[track_caller]
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// A command that has none of this machine's settings for `levee`.
fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

/// Runs its next argument in bash, with `levee` on the path.
fn shell() -> Command {
    let programs = Path::new(LEVEE).parent().unwrap().display();
    let mut shell = command("bash");
    shell.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap())).arg("-c");
    shell
}

async fn run(command: &mut Command, input: &str) -> Ran {
    let mut child = command.spawn().expect("the program starts");
    // A program that fails may not read its input.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    let output = within("the program ends", child.wait_with_output()).await.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Ran { status: output.status.code().unwrap(), out, err }
}

/// Runs `levee` in the namespace `test`, unless `args` name another.
async fn levee_reading(url: &str, args: &str, input: &str) -> Ran {
    let mut levee = command(LEVEE);
    levee.env("LEVEE_NAMESPACE", "test").args(["--redis", url, "--timeout", "10s"]);
    run(levee.args(args.split(' ')), input).await
}

async fn levee(url: &str, args: &str) -> Ran {
    levee_reading(url, args, "").await
}

/// Reads a value whose tag is `tag:` and its key, and which may be served stale.
async fn read(cache: &Cache, key: &str, origin: &Origin) -> Cached<u64> {
    let policy = CachePolicy::from(MINUTE).stale_while_revalidate(MINUTE).tag(format!("tag:{key}"));
    let origin = origin.clone();
    let value = cache.get_or_load(key, policy, move || origin.call()).await.unwrap();
    cache.settle().await;
    value
}
