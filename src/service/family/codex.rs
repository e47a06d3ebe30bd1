//! The row of codex.

use std::collections::BTreeMap;

use super::{AUDIO, Ability, IMAGES, Login, Protocol, Row, stance, words};
use crate::{Family, Posture};

pub fn row() -> Row {
    use Ability::*;
    use Posture::*;
    Row {
        family: Family::CODEX,
        binary: "codex".into(),
        home_variable: Some("CODEX_HOME"),
        npm_package: Some("@openai/codex".into()),
        arguments: words("app-server"),
        environment: BTreeMap::new(),
        protocol: Protocol::AppServer,
        prepare: |_, _| Ok(()),
        media: [IMAGES, AUDIO].concat(),
        abilities: &[
            Steer,
            Fork,
            Compact,
            TurnOptions,
            HostTools,
            Instructions,
            Configuration,
            Connect,
            Requests,
            AddDirs,
            Network,
            Profile,
        ],
        postures: [Converse, ReadLocal, WorkspaceWrite, Ask, Unrestricted]
            .map(|posture| stance(posture, "", None))
            .into(),
        is_enforced: true,
        login: Login { check: Vec::new(), command: Some("codex login".into()) },
    }
}
