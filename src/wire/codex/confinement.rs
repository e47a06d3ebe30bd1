//! The sandbox and approval policy that a session's turns run under.
//!
//! A sandbox named at a thread's start drops the limits of the user's permission profile. So
//! for such a user the posture is written as a permission profile too.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    AskForApproval, SandboxMode, TurnStartParams,
    config::{ConfigLayers, Overrides, entries},
    params::Call,
    posture::Release,
};
use crate::{
    Posture,
    wire::{list, tree},
};

/// The names of our permission profiles: the one that a thread opens with, and the posture's.
const AT_OPENING: &str = "turnwire-read-only";
const IN_TURNS: &str = "turnwire";
const WORKSPACE: &str = ":workspace_roots";
/// How many profiles may extend one another.
const LONGEST_CHAIN: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Confinement {
    pub sandbox: SandboxMode,
    pub approval_policy: AskForApproval,
    /// The session's folder, then those added to it.
    roots: Vec<String>,
    has_network: bool,
    /// The user's `sandbox_workspace_write`.
    workspace_settings: Value,
    /// The `filesystem` table of the user's permission profile.
    filesystem: Map<String, Value>,
    /// Whether that profile opens only the paths that it lists.
    is_closed: bool,
    release: Release,
}

impl Confinement {
    pub fn of(layers: &ConfigLayers, release: Release) -> Self {
        let (spec, config) = (layers.spec, &layers.merged);
        let sandbox = match spec.posture {
            Posture::Converse | Posture::ReadLocal => SandboxMode::ReadOnly,
            Posture::WorkspaceWrite | Posture::Ask => SandboxMode::WorkspaceWrite,
            Posture::Unrestricted => SandboxMode::DangerFullAccess,
        };
        let approval_policy = match spec.posture {
            Posture::Ask if config["approval_policy"] == "untrusted" => AskForApproval::Untrusted,
            Posture::Ask => AskForApproval::OnRequest,
            _ => AskForApproval::Never,
        };
        let roots = [&spec.cwd].into_iter().chain(&spec.add_dirs);
        let (filesystem, is_closed) = users_profile(config);
        Self {
            sandbox,
            approval_policy,
            roots: roots.map(|folder| folder.to_string_lossy().into()).collect(),
            has_network: spec.network,
            workspace_settings: config["sandbox_workspace_write"].clone(),
            filesystem,
            is_closed,
            release,
        }
    }

    /// Whether the user's permission profile closes anything that the posture's sandbox would not.
    pub fn has_limits(&self) -> bool {
        self.rules().any(|(_, access)| is_denied(access)) || self.has_narrow_grants()
    }

    /// `unrestricted` is chosen to lift these, as it lifts `sandbox_mode`.
    fn has_narrow_grants(&self) -> bool {
        let keeps_read_only =
            |(path, access): (&str, &Value)| access == "read" && !is_postures(path);
        match self.sandbox {
            SandboxMode::ReadOnly => self.is_closed,
            SandboxMode::WorkspaceWrite => self.is_closed || self.rules().any(keeps_read_only),
            SandboxMode::DangerFullAccess => false,
        }
    }

    fn rules(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.filesystem.iter().flat_map(|(path, value)| entries(value).chain([(&**path, value)]))
    }

    /// Whether some of those limits would be lost. A turn's plain sandbox keeps only denied paths, and only
    /// if it is a sandbox at all.
    pub fn drops_limits(&self) -> bool {
        self.has_limits()
            && !self.turns_name_a_profile()
            && (self.sandbox == SandboxMode::DangerFullAccess || self.has_narrow_grants())
    }

    fn turns_name_a_profile(&self) -> bool {
        self.has_limits() && self.release.turns_see_thread_profiles()
    }

    pub fn add_profiles(&self, overrides: &mut Overrides) {
        if self.has_limits() {
            overrides.set(&["default_permissions"], AT_OPENING);
            overrides.set(&["permissions", AT_OPENING], self.profile(SandboxMode::ReadOnly));
            overrides.set(&["permissions", IN_TURNS], self.profile(self.sandbox));
        }
    }

    /// `codex exec` has one turn, and starts with the posture's own profile.
    #[cfg(feature = "repair")]
    pub fn add_profile_for_exec(&self, overrides: &mut Overrides) {
        if self.has_limits() {
            overrides.set(&["default_permissions"], IN_TURNS);
            overrides.set(&["permissions", IN_TURNS], self.profile(self.sandbox));
        }
    }

    /// The user's limits on reading and writing, with the places to write taken from the posture.
    fn profile(&self, sandbox: SandboxMode) -> Value {
        if self.is_closed && sandbox != SandboxMode::DangerFullAccess {
            return self.closed_profile(sandbox == SandboxMode::WorkspaceWrite);
        }
        let is_limit = |(path, access): &(&str, &Value)| {
            *access != "write" && !(*access == "read" && is_postures(path))
        };
        let limits = |table: &Value| {
            Value::from_iter(
                entries(table).filter(is_limit).map(|(path, access)| (path, access.clone())),
            )
        };
        let mut filesystem = limits(&self.filesystem.clone().into());
        for (_, table) in
            filesystem.as_object_mut().into_iter().flatten().filter(|(_, value)| value.is_object())
        {
            *table = limits(table);
        }
        if let Some(paths) = filesystem.as_object_mut() {
            paths.retain(|_, access| *access != json!({}));
        }
        match sandbox {
            SandboxMode::ReadOnly => json!({"extends": ":read-only", "filesystem": filesystem}),
            SandboxMode::WorkspaceWrite => {
                json!({"extends": ":workspace", "filesystem": filesystem, "network": {"enabled": self.has_network}})
            }
            SandboxMode::DangerFullAccess => {
                filesystem[":root"] = filesystem.get(":root").cloned().unwrap_or("write".into());
                json!({"filesystem": filesystem, "network": {"enabled": true}})
            }
        }
    }

    /// The same for a profile that lists all that can be read, and so must extend none of codex's.
    fn closed_profile(&self, writes: bool) -> Value {
        let mut filesystem = self.filesystem.clone();
        for (path, value) in &mut filesystem {
            let is_writable = [WORKSPACE, ":tmpdir", ":slash_tmp"].contains(&&**path)
                || self.roots.iter().any(|root| Path::new(path).starts_with(root));
            let accesses = match value {
                Value::Object(table) => table.values_mut().collect(),
                access => vec![access],
            };
            for access in accesses.into_iter().filter(|_| !(writes && is_writable)) {
                if *access == "write" {
                    *access = "read".into();
                }
            }
        }
        if writes {
            let workspace = match filesystem.entry(WORKSPACE).or_insert(Value::Null) {
                Value::Object(table) => table.entry(".").or_insert(Value::Null),
                access => access,
            };
            if !is_denied(workspace) {
                *workspace = "write".into();
            }
        }
        json!({"filesystem": filesystem, "network": {"enabled": writes && self.has_network}})
    }

    /// Completes a call that opens a thread.
    pub fn opening(&self, call: Call) -> Call {
        if !self.has_limits() {
            return call;
        }
        let mut params = tree(call.params.get());
        params.as_object_mut().and_then(|params| params.remove("sandbox"));
        Call::new(&call.method, &params)
    }

    /// Unless its roots are named, the `writable_roots` of `config.toml` are added to a turn's.
    pub fn apply_to(&self, turn: &mut TurnStartParams) {
        turn.approval_policy = Some(self.approval_policy);
        turn.runtime_workspace_roots.clone_from(&self.roots);
        if self.turns_name_a_profile() {
            return turn.permissions = Some(IN_TURNS);
        }
        let policy = turn.sandbox_policy.insert(self.sandbox.policy());
        if self.sandbox == SandboxMode::WorkspaceWrite {
            (policy["writableRoots"], policy["networkAccess"]) =
                (self.roots[1..].into(), self.has_network.into());
            for (setting, key) in [
                ("exclude_slash_tmp", "excludeSlashTmp"),
                ("exclude_tmpdir_env_var", "excludeTmpdirEnvVar"),
            ] {
                if self.workspace_settings[setting] == true {
                    policy[key] = true.into();
                }
            }
        }
    }

    /// Codex's plan mode only tells the model not to edit.
    pub fn apply_read_only_to(&self, turn: &mut TurnStartParams) {
        turn.approval_policy = Some(AskForApproval::Never);
        turn.runtime_workspace_roots.clone_from(&self.roots);
        if self.turns_name_a_profile() {
            turn.permissions = Some(AT_OPENING);
        } else {
            turn.sandbox_policy = Some(SandboxMode::ReadOnly.policy());
        }
    }

    /// Says what the user's configuration opens and the posture does not.
    pub fn overridden(&self) -> Vec<String> {
        if self.sandbox != SandboxMode::WorkspaceWrite {
            return Vec::new();
        }
        let by_profile = self
            .filesystem
            .iter()
            .filter(|(path, access)| *access == "write" && !path.starts_with(':'));
        let listed = list(&self.workspace_settings["writable_roots"]).filter_map(Value::as_str);
        let is_closed =
            |folder: &&str| !self.roots.iter().any(|root| Path::new(folder).starts_with(root));
        let closed = Vec::from_iter(
            listed.chain(by_profile.map(|(path, _)| path.as_str())).filter(is_closed),
        );
        let mut notices = Vec::new();
        if !closed.is_empty() {
            notices.push(format!(
                "the posture overrides the writable_roots of codex's configuration, so these are read-only: {}; open one with --add-dir",
                closed.join(", ")
            ));
        }
        if self.workspace_settings["network_access"] == true && !self.has_network {
            notices.push("the posture overrides the network_access of codex's configuration; open the network with --network".into());
        }
        notices
    }
}

fn is_denied(access: &Value) -> bool {
    access == "deny" || access == "none"
}

/// Whether it is for the posture to say if `path` can be written.
fn is_postures(path: &str) -> bool {
    [":root", WORKSPACE, "."].contains(&path)
}

/// The `filesystem` table of the profile in force, with all that it inherits, and whether it is closed.
fn users_profile(config: &Value) -> (Map<String, Value>, bool) {
    let named = |name: &Value| config["permissions"].get(name.as_str()?);
    let chain = std::iter::successors(named(&config["default_permissions"]), |profile| {
        named(&profile["extends"])
    });
    let chain = Vec::from_iter(chain.take(LONGEST_CHAIN));
    let mut filesystem = Value::Null;
    for profile in chain.iter().rev() {
        super::config::merge(&mut filesystem, &profile["filesystem"]);
    }
    // Each of codex's own profiles reads everything.
    let is_closed = chain.last().is_some_and(|base| base["extends"].is_null())
        && [":root", "/"]
            .iter()
            .all(|root| filesystem[root].is_null() || is_denied(&filesystem[root]));
    (filesystem.as_object().cloned().unwrap_or_default(), is_closed)
}
