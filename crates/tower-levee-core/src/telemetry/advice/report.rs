//! Advice, as a program or an operator reads it.

use std::fmt;

use super::sample::BuilderCall;

/// A change to a layer's options that would have saved loads. See
/// [`Cache::advice`](crate::Cache::advice). Its `Display` says it all in two sentences.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advice {
    pub(super) layer: String,
    pub(super) routes: Vec<String>,
    pub(super) inputs: Vec<Input>,
    pub(super) call: BuilderCall,
    pub(super) loads_saved: u64,
}

impl Advice {
    /// The name of the layer.
    pub fn layer(&self) -> &str {
        &self.layer
    }

    /// Up to eight of the axum routes or gRPC methods that made the loads. There are none for a
    /// layer around a whole router. The call applies to all the routes of the layer.
    pub fn routes(&self) -> &[String] {
        &self.routes
    }

    /// What the loads differed in. There are several if they vary together, so that ignoring only
    /// one would save less, or nothing.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The builder call as Rust code, such as `.ignore_header("x-edge")`.
    pub fn call(&self) -> &str {
        &self.call.code
    }

    /// The builder methods whose present calls must make way for [`call`](Self::call), such as
    /// `key_headers` if that lists the header.
    pub fn replaces(&self) -> &[&'static str] {
        &self.call.replaces
    }

    /// An estimate of the loads that the call would have saved this instance since it was built.
    pub fn loads_saved(&self) -> u64 {
        self.loads_saved
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layer, routes, inputs, call, loads_saved } = self;
        write!(f, "layer {layer:?}")?;
        if !routes.is_empty() {
            write!(f, " on {}", routes.join(", "))?;
        }
        let them = if inputs.len() == 1 { "it" } else { "them" };
        let of_each_kind = inputs.chunk_by(|a, b| a.kind == b.kind).map(|inputs| {
            let (kind, plural) = (inputs[0].kind, if inputs.len() == 1 { "" } else { "s" });
            let names = Vec::from_iter(inputs.iter().map(Input::name));
            format!("{kind}{plural} `{}`", names.join("`, `"))
        });
        let inputs = Vec::from_iter(of_each_kind).join(" and the ");
        write!(f, ": loads that differ only in the {inputs} keep giving the same response. ")?;
        write!(f, "If no handler or access check needs {them}, call `{}`", call.code)?;
        if !call.replaces.is_empty() {
            write!(f, " in place of the present `{}`", call.replaces.join("` and `"))?;
        }
        write!(f, ", which would have saved {loads_saved} loads.")
    }
}

/// A header, a cookie or a query parameter, without its value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Input {
    pub(super) kind: InputKind,
    pub(super) name: String,
}

impl Input {
    /// Where in a request it is.
    pub fn kind(&self) -> InputKind {
        self.kind
    }

    /// Its name, which has only ASCII letters, digits and `-_.:$[]`.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind, self.name)
    }
}

/// Where in a request an [`Input`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum InputKind {
    /// A request header, or a piece of gRPC metadata.
    Header,
    /// A cookie.
    Cookie,
    /// A parameter of the query.
    QueryParam,
}

impl fmt::Display for InputKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Header => "header",
            Self::Cookie => "cookie",
            Self::QueryParam => "query parameter",
        })
    }
}
