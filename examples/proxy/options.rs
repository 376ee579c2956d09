//! The command line, and the cache that it asks for.

use std::net::SocketAddr;

use axum::http::uri::{Authority, Uri};
use bytesize::ByteSize;
use humantime::Duration;
use tower_levee::{BuildError, Cache, HttpCacheLayer};

/// A caching reverse proxy.
#[derive(argh::FromArgs)]
pub struct Options {
    /// where to serve, such as 127.0.0.1:8080
    #[argh(option, arg_name = "addr")]
    pub listen: SocketAddr,
    /// the service to cache, such as http://127.0.0.1:3000
    #[argh(option, arg_name = "url", from_str_fn(origin))]
    pub origin: Authority,
    /// where to serve POST /invalidate and GET /metrics, without authentication
    #[argh(option, arg_name = "addr")]
    pub admin: Option<SocketAddr>,
    /// the Redis to share with other proxies
    #[argh(option, arg_name = "url")]
    redis: Option<String>,
    /// the TTL of responses that state none, such as 60s
    #[argh(option, arg_name = "time")]
    ttl: Option<Duration>,
    /// how long past its TTL a response may stand in for an error
    #[argh(option, arg_name = "time")]
    stale_if_error: Option<Duration>,
    /// the size of the memory tier, such as 32MiB
    #[argh(option, arg_name = "size")]
    memory: Option<ByteSize>,
    /// the most loads at once
    #[argh(option, arg_name = "n")]
    max_loads: Option<usize>,
    /// follow plain RFC 9111: the origin's Vary names all that a response depends on
    #[argh(switch)]
    trust_vary: bool,
}

impl Options {
    pub fn cache(&self) -> Result<Cache, BuildError> {
        let mut builder = Cache::builder("proxy");
        if let Some(url) = &self.redis {
            builder = builder.redis(url);
        }
        if let Some(size) = self.memory {
            builder = builder.memory_capacity(size.as_u64());
        }
        if let Some(loads) = self.max_loads {
            builder = builder.max_loads(loads);
        }
        builder.build()
    }

    pub fn layer(&self, cache: &Cache) -> HttpCacheLayer {
        let mut layer = HttpCacheLayer::new(cache);
        if let Some(ttl) = self.ttl {
            layer = layer.ttl(*ttl);
        }
        if let Some(window) = self.stale_if_error {
            layer = layer.stale_if_error(*window);
        }
        if self.trust_vary { layer.trust_vary() } else { layer }
    }
}

fn origin(url: &str) -> Result<Authority, String> {
    let uri = url.parse::<Uri>().map_err(|error| error.to_string())?;
    let is_plain = uri.scheme_str() == Some("http") && uri.path() == "/" && uri.query().is_none();
    let authority =
        uri.authority().filter(|authority| is_plain && !authority.as_str().contains('@'));
    authority.cloned().ok_or_else(|| "expected http://host:port and nothing more".into())
}
