//! The command line.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{ArgGroup, CommandFactory, Parser, Subcommand, ValueEnum};

/// Purge, inspect and switch a tower-levee cache.
#[derive(Parser)]
#[command(name = "levee", version)]
#[command(
    after_help = "Exit status: 0 on success, 1 if the command failed or was not confirmed, 2 if it was malformed."
)]
pub struct Args {
    /// Print one line of JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub connection: Connection,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The fleet's Redis. REDIS_URL is read too
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "LEVEE_REDIS_URL",
        hide_env_values = true
    )]
    pub redis: Option<String>,
    /// The name that the service gives to Cache::builder
    #[arg(
        long,
        global = true,
        value_name = "NAME",
        env = "LEVEE_NAMESPACE",
        hide_env_values = true
    )]
    pub namespace: Option<String>,
    /// How long one Redis command may take
    #[arg(long, global = true, default_value = "1s", value_parser = duration)]
    pub timeout: Duration,
    #[cfg(feature = "tls")]
    #[command(flatten)]
    pub tls: tls::Files,
}

#[derive(Subcommand)]
pub enum Command {
    /// Invalidate entries, and wait until every instance has done so
    Purge(Purge),
    /// List the members, with their releases, lag and hit rates
    Fleet,
    /// Show what is cached for a URL or a key
    Inspect(Inspect),
    /// List the hottest and the most often missed keys
    Top {
        /// How many of each
        #[arg(long, short = 'n', default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=100))]
        limit: u8,
    },
    /// Explain why requests are not hitting, and what to do about it
    Why {
        /// Only this route, the route of this path, or this layer
        route: Option<String>,
    },
    /// Turn the cache or one layer on again
    On(Switch),
    /// Send every request to the origin, within the origin limit
    Off(Switch),
    /// Check how Redis is set up
    Doctor,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
pub struct Purge {
    /// The entries with this tag. May be repeated
    #[arg(long, group = "what")]
    pub tag: Vec<String>,
    /// Every host, query and variant of this path or URL. May be repeated
    #[arg(long, group = "what")]
    pub path: Vec<String>,
    /// The typed values under this key. May be repeated
    #[arg(long, group = "what", value_parser = NonEmptyStringValueParser::new())]
    pub key: Vec<String>,
    /// Read tags, paths or keys from standard input, one a line
    #[arg(long, group = "what", value_name = "KIND", ignore_case = true)]
    #[arg(num_args = 0..=1, default_missing_value = "tags")]
    pub stdin: Option<Kind>,
    /// The whole namespace
    #[arg(long, group = "what", conflicts_with_all = ["tag", "path", "key", "stdin", "soft", "layer"])]
    pub all: bool,
    /// The TypedCache or CacheLayer of the keys [default: that of Cache::get_or_load]
    #[arg(long, value_name = "NAME")]
    pub layer: Option<String>,
    /// Only end their freshness, so that their stale windows begin
    #[arg(long)]
    pub soft: bool,
    /// Go ahead even if the fleet knows nothing of the namespace or the layer
    #[arg(long)]
    pub force: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    #[value(alias = "tag")]
    Tags,
    #[value(alias = "path")]
    Paths,
    #[value(alias = "key")]
    Keys,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").required(true))]
pub struct Inspect {
    /// A path, a gRPC method or a whole URL. A host or a query narrows it
    #[arg(group = "what", value_parser = NonEmptyStringValueParser::new())]
    pub url: Option<String>,
    /// A key of typed values
    #[arg(long, group = "what", value_parser = NonEmptyStringValueParser::new())]
    pub key: Option<String>,
    /// Look for the key only in this TypedCache or CacheLayer
    #[arg(long, value_name = "NAME", conflicts_with = "url")]
    pub layer: Option<String>,
}

#[derive(clap::Args)]
pub struct Switch {
    /// Only the layers and typed caches with this name
    #[arg(long, value_name = "NAME")]
    pub layer: Option<String>,
    /// Go ahead even if the fleet knows nothing of the namespace or the layer
    #[arg(long)]
    pub force: bool,
}

impl Args {
    /// Exits if the arguments are malformed, or ask for help.
    pub fn from_command_line() -> Self {
        let args = Self::try_parse().unwrap_or_else(|error| without_secrets(error).exit());
        if let Command::Purge(purge) = &args.command
            && let Some(mistake) = purge.mistake()
        {
            Self::command().error(ErrorKind::ArgumentConflict, mistake).exit();
        }
        args
    }
}

impl Purge {
    pub fn has_keys(&self) -> bool {
        !self.key.is_empty() || self.stdin == Some(Kind::Keys)
    }

    fn mistake(&self) -> Option<&'static str> {
        // Many tools take `-` for standard input. Here it would purge nothing, and succeed.
        if self.tag.iter().chain(&self.path).chain(&self.key).any(|item| item == "-") {
            return Some(
                "to read standard input, give --stdin tags, --stdin paths or --stdin keys",
            );
        }
        (self.layer.is_some() && !self.has_keys()).then_some("--layer applies only to keys")
    }
}

/// clap quotes the argument that it refuses, and that may be a URL or a password in the wrong place.
fn without_secrets(mut error: clap::Error) -> clap::Error {
    let quoted = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    let is_option = |text: &str| {
        let is_plain = |byte: u8| byte == b'-' || byte.is_ascii_lowercase();
        text.starts_with('-') && text.bytes().all(is_plain)
    };
    if let Some(ContextValue::String(text)) = error.get(quoted)
        && !text.is_empty()
        && !is_option(text)
    {
        error.insert(quoted, ContextValue::String("…".into()));
        error.remove(ContextKind::Suggested);
    }
    error
}

/// humantime's own error would quote a part of the text.
fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "give a number and a unit, such as 500ms or 2s")
}

#[cfg(feature = "tls")]
mod tls {
    use std::path::PathBuf;

    use anyhow::Context;
    use tower_levee_core::{CacheBuilder, RedisTls};

    #[derive(clap::Args)]
    pub struct Files {
        /// A private CA for rediss://, as PEM
        #[arg(long, global = true, value_name = "FILE")]
        tls_ca: Option<PathBuf>,
        /// A client certificate, as PEM
        #[arg(long, global = true, value_name = "FILE", requires = "tls_key")]
        tls_cert: Option<PathBuf>,
        /// The key of that certificate, as PEM
        #[arg(long, global = true, value_name = "FILE", requires = "tls_cert")]
        tls_key: Option<PathBuf>,
    }

    impl Files {
        pub fn apply(&self, builder: CacheBuilder) -> anyhow::Result<CacheBuilder> {
            let read = |option: &str, path| {
                std::fs::read(path).with_context(|| format!("cannot read the file of {option}"))
            };
            let mut tls = None::<RedisTls>;
            if let Some(ca) = &self.tls_ca {
                tls = Some(RedisTls::new().ca_pem(read("--tls-ca", ca)?));
            }
            if let Some((certificate, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
                let (certificate, key) =
                    (read("--tls-cert", certificate)?, read("--tls-key", key)?);
                tls = Some(tls.unwrap_or_default().client_identity_pem(certificate, key));
            }
            Ok(tls.into_iter().fold(builder, CacheBuilder::redis_tls))
        }
    }
}
