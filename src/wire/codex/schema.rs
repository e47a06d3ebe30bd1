//! Checks our frames against the JSON Schema that an installed codex generates.

use std::{
    collections::HashMap,
    fmt,
    sync::{Mutex, PoisonError},
};

use jsonschema::Validator;
use serde_json::{Value, json};

use super::{
    InitializeParams, ServerRequest, ThreadResumeParams, ThreadStartParams, TurnInterruptParams,
    TurnStartParams, UserInput,
    config::{ConfigLayers, Configuration},
    confinement::Confinement,
    params::Call,
    posture::{self, Release, Variables},
    request::{COMMAND, ELICITATION, FILE_CHANGE, HOST_TOOL, PERMISSIONS, QUESTIONS},
};
use crate::{Answer, Decision, Error, Family, HostTool, Posture, Result, SessionSpec};

/// The protocol as one codex describes it.
pub struct Schema {
    definitions: Value,
    validators: Mutex<HashMap<String, Validator>>,
}

impl Schema {
    /// The arguments that make codex write its schema into the folder that follows them.
    pub const ARGUMENTS: &[&str] =
        &["app-server", "generate-json-schema", "--experimental", "--out"];
    /// The file in that folder to give to [`parse`](Self::parse).
    pub const FILE_NAME: &str = "codex_app_server_protocol.schemas.json";

    /// Reads the generated file.
    pub fn parse(json: &str) -> Result<Self> {
        let mut bundle: Value = serde_json::from_str(json)
            .map_err(|error| Error::invalid(format!("the schema is not JSON: {error}")))?;
        let definitions = bundle
            .get_mut("definitions")
            .map(Value::take)
            .ok_or(Error::invalid("the schema has no definitions"))?;
        Ok(Self { definitions, validators: Mutex::default() })
    }

    /// Checks a client's request or notification. A param that the schema does not name is an
    /// error too, because codex would silently ignore it.
    pub fn check_call(&self, method: &str, params: &Value) -> Result<()> {
        let Some(reference) = self.params_of("ClientRequest", method) else {
            if params.is_null() && self.variant("ClientRequest", method).is_some() {
                return Ok(());
            }
            let is_notification = self.variant("ClientNotification", method).is_some();
            return is_notification
                .then_some(())
                .ok_or_else(|| Error::invalid(format!("there is no method {method}")));
        };
        self.check(method, reference, params)?;
        let known = self
            .definitions
            .pointer(reference.trim_start_matches("#/definitions"))
            .map(|schema| &schema["properties"]);
        let mut names = params.as_object().into_iter().flat_map(|params| params.keys());
        match names.find(|name| known.is_some_and(|known| known.get(name).is_none())) {
            Some(name) => Err(Error::invalid(format!("{method} has no param {name}"))),
            None => Ok(()),
        }
    }

    /// Checks a client's result for a request of codex's with this method.
    pub fn check_answer(&self, method: &str, result: &Value) -> Result<()> {
        let name = self
            .params_of("ServerRequest", method)
            .and_then(|reference| reference.strip_suffix("Params"));
        let name = name.ok_or_else(|| Error::invalid(format!("codex has no request {method}")))?;
        self.check(method, &format!("{name}Response"), result)
    }

    /// Checks one of each frame that we send, and gives how many there are and what does not fit.
    pub(crate) fn check_ours(&self, version: &str) -> (usize, Vec<Error>) {
        let calls = calls(Release::of(version)).into_iter().map(|Call { method, params }| {
            self.check_call(&method, &serde_json::from_str(params.get()).unwrap_or_default())
        });
        let outcomes: Vec<_> = calls
            .chain(answers().iter().map(|(method, result)| self.check_answer(method, result)))
            .collect();
        (outcomes.len(), outcomes.into_iter().filter_map(Result::err).collect())
    }

    fn variant(&self, union: &str, method: &str) -> Option<&Value> {
        self.definitions[union]["oneOf"]
            .as_array()?
            .iter()
            .find(|variant| variant["properties"]["method"]["enum"][0] == method)
    }

    fn params_of(&self, union: &str, method: &str) -> Option<&str> {
        self.variant(union, method)?["properties"]["params"]["$ref"].as_str()
    }

    fn check(&self, method: &str, reference: &str, instance: &Value) -> Result<()> {
        let mut validators = self.validators.lock().unwrap_or_else(PoisonError::into_inner);
        if !validators.contains_key(reference) {
            let schema = json!({"$ref": reference, "definitions": self.definitions});
            let validator = jsonschema::draft7::new(&schema).map_err(|error| {
                Error::invalid(format!("the schema of {method} is unusable: {error}"))
            })?;
            validators.insert(reference.into(), validator);
        }
        validators[reference].validate(instance).map_err(|error| {
            Error::invalid(format!(
                "{method} does not fit at \"{}\": {}",
                error.instance_path(),
                error.masked()
            ))
        })
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schema").finish_non_exhaustive()
    }
}

fn calls(release: Release) -> Vec<Call> {
    let spec = SessionSpec::new(Family::CODEX, "/workspace")
        .posture(Posture::Converse)
        .model("m")
        .instructions("i");
    let found = Configuration::default();
    let confinement =
        |spec| Confinement::of(&ConfigLayers::new(&spec, &found, &Value::Null), release);
    let layers = ConfigLayers::new(&spec, &found, &Value::Null);
    let variables = Variables { tag: "TAG", replaced: &[], added: None };
    let settings = || posture::settings(&layers, &confinement(spec.clone()), release, &variables);
    let mut input = vec![UserInput::Text { text: "t".into() }];
    input.extend(UserInput::media("image/png", b""));
    input.extend(UserInput::media("audio/wav", b"").filter(|_| release.takes_audio()));
    let turn = |posture| {
        let mut params = TurnStartParams::new("t", input.clone());
        confinement(spec.clone().posture(posture).add_dir("/added")).apply_to(&mut params);
        (params.client_user_message_id, params.model, params.effort) =
            (Some("c".into()), Some("m".into()), Some("low".into()));
        params.output_schema = Some(json!({}));
        params.unset_effort("m");
        Call::from(params)
    };
    let mut calls = vec![
        InitializeParams::ours().into(),
        ThreadStartParams::new(settings()).tools(&[HostTool::new("n", "d", json!({}))]).into(),
        ThreadResumeParams::new("t", settings()).into(),
        TurnInterruptParams::new("t", "u").into(),
        Call::read_account(),
        Call::read_rate_limits(),
        Call::read_config("/workspace"),
        Call::read_directory("/workspace"),
        Call::read_file("/workspace/f"),
        super::rollout_calls::search("/sessions/y/m/d/f", "t", "u", 1),
        Call::list_models(None),
        Call::probe(),
        Call::fork("t", super::params::ForkCut::Whole, settings()),
        Call::steer("t", "u", "c", &input),
        Call::list_turns("t", None, 2),
        super::threads::list_threads(None),
        super::extensions::list_skills("/workspace"),
        Call::tell("t", "why"),
    ];
    calls.extend([Posture::ReadLocal, Posture::Ask, Posture::Unrestricted].map(turn));
    let on_thread = [
        Call::subscribe,
        Call::read_thread,
        Call::list_mcp_servers,
        Call::compact,
        Call::end_commands,
        Call::archive,
        Call::unarchive,
        Call::unsubscribe,
    ];
    calls.extend(on_thread.map(|call| call("t")));
    calls
}

fn answers() -> Vec<(&'static str, Value)> {
    let gate = json!({"mode": "form", "_meta": {"codex_approval_kind": "mcp_tool_call"}});
    let decisions =
        [Decision::Accept, Decision::AcceptForSession, Decision::Decline, Decision::Cancel]
            .map(Answer::from);
    let requests = [
        (COMMAND, json!({}), decisions.to_vec()),
        (FILE_CHANGE, json!({}), decisions.to_vec()),
        (ELICITATION, gate, decisions.to_vec()),
        (ELICITATION, json!({"mode": "form"}), vec![Answer::form(json!({"a": 1}))]),
        (QUESTIONS, json!({}), vec![Answer::questions([("a", "b")]), Answer::decline()]),
        (
            PERMISSIONS,
            json!({"permissions": {"network": {"enabled": true}}}),
            vec![Answer::accept(), Answer::decline()],
        ),
        (HOST_TOOL, json!({}), vec![Answer::tool_output("o"), Answer::decline()]),
    ];
    let results = |(method, params, answers): (&'static str, Value, Vec<Answer>)| {
        let request = ServerRequest::new(method, params);
        answers.into_iter().map(move |answer| (method, request.result(&answer)))
    };
    requests.into_iter().flat_map(results).collect()
}
