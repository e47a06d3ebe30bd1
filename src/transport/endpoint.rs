//! The address of an engine that is already listening.

use crate::{Error, ErrorKind, Result};

#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub url: String,
    pub token: Option<String>,
}

impl Endpoint {
    /// The transport's name for `url`, if this build can dial it.
    pub fn scheme(url: &str) -> Result<&'static str> {
        let (scheme, address) = url.split_once("://").unwrap_or_default();
        let (scheme, is_built, needs) = match scheme {
            "ws" => ("ws", cfg!(feature = "websocket"), "the feature `websocket`"),
            "wss" => ("wss", cfg!(feature = "wss"), "the feature `wss`"),
            "unix" => {
                ("unix", cfg!(all(unix, feature = "websocket")), "Unix and the feature `websocket`")
            }
            _ => {
                return Err(Error::invalid(
                    "an engine's address begins with ws://, wss:// or unix://",
                ));
            }
        };
        if !is_built {
            Err(Error::new(
                ErrorKind::Unsupported,
                format!("{scheme}:// needs a build with {needs}"),
            ))
        } else if address.is_empty() || scheme == "unix" && !address.starts_with('/') {
            Err(Error::invalid(
                "give the engine's address as ws://HOST:PORT or unix:///ABSOLUTE/PATH",
            ))
        } else if scheme != "unix" && address.contains(['@', '?']) {
            Err(Error::invalid(
                "an engine's address is stored, so give a token by TURNWIRE_CONNECT_TOKEN or a file",
            ))
        } else {
            Ok(scheme)
        }
    }
}
