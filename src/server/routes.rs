//! The table of routes, from which the router and `openapi.json` are both made.
//!
//! A route needs the token unless it is `public`. `needs.rs` says what else its call needs.

use axum::http::StatusCode;

use super::{
    app::shutting_down,
    backend::{Act, ApiCall},
    bodies::{Folder, Forking, Ownership, RepositoryChange, SessionPage, Undoing},
    extract::{Json, OptionalJson, OwnerSecret, Path, Query, QueryWithMeta},
    feed::{self, FeedStream},
    metrics,
    openapi::{self, PlainText},
    replies::*,
    route::{Head, Route, delete, get, json, patch, post},
    sse::{self, PageOrStream},
};
use crate::{
    Account, Landing, RepairPlan, SessionId,
    payload::{Diff, Rewound},
};

pub fn all() -> impl Iterator<Item = Route> {
    [overview(), engines(), sessions(), repairs()].into_iter().flatten()
}

#[rustfmt::skip]
fn overview() -> Vec<Route> {
    vec![
        get("/healthz", "health", "Succeeds unless the server is shutting down")
            .public::<Health>(|is_draining| if is_draining { Err(shutting_down()) } else { Ok(json(&Health { status: "ok" })) }),
        get("/openapi.json", "describe", "This description")
            .public::<serde_json::Map<_, _>>(|_| Ok(json(&*openapi::DESCRIPTION))),
        get("/metrics", "metrics", "Counts in Prometheus's text format")
            .handled_by::<PlainText, _, _, _>(metrics::serve),
        get("/v1/hosts", "listHosts", "Where sessions can run")
            .calls::<Hosts, _, _>(|()| ApiCall::Hosts),
        delete("/v1/hosts/{name}", "forgetHost", "Frees the name of a hub's host that is away, and purges its sessions and waiting prompts from NATS")
            .status(StatusCode::NO_CONTENT)
            .calls::<(), _, _>(|Path(name)| ApiCall::ForgetHost(name)),
        get("/v1/engines", "listEngines", "What can be driven")
            .calls::<Engines, _, _>(|Query(place)| ApiCall::Engines(place)),
        get("/v1/engines/{engine}/models", "listModels", "An engine's catalogue")
            .calls::<Models, _, _>(|(Path(engine), Query(place))| ApiCall::Models(engine, place)),
        post("/v1/engines/{engine}/install", "installEngine", "Runs the engine's install command")
            .calls::<Engines, _, _>(|(Path(engine), Json(consent))| ApiCall::Install(engine, consent)),
        get("/v1/approvals", "listApprovals", "Every open ask")
            .calls::<Approvals, _, _>(|Query(page)| ApiCall::Approvals(page)),
        get("/v1/feed", "followFeed", "A stream of what happens in all sessions")
            .handled_by::<FeedStream, _, _, _>(feed::follow),
    ]
}

#[rustfmt::skip]
fn engines() -> Vec<Route> {
    vec![
        get("/v1/engines/{engine}/account", "getAccount", "An engine's login, plan and rate limits")
            .calls::<Account, _, _>(|(Path(engine), Query(place))| ApiCall::Account(engine, place)),
        post("/v1/engines/{engine}/login", "startLogin", "Starts the engine's own login, in the place of any that waits, and gives its link")
            .status(StatusCode::CREATED)
            .calls::<LoginDetail, _, _>(|(Path(engine), OptionalJson(new))| ApiCall::Login(engine, new)),
        get("/v1/engines/{engine}/login", "getLogin", "How the engine's last login stands")
            .calls::<LoginDetail, _, _>(|(Path(engine), Query(place))| ApiCall::ShowLogin(engine, place)),
        delete("/v1/engines/{engine}/login", "cancelLogin", "Ends a login that waits")
            .calls::<LoginDetail, _, _>(|(Path(engine), Query(place))| ApiCall::CancelLogin(engine, place)),
        post("/v1/engines/{engine}/login/code", "enterLoginCode", "Gives a login the code that its page showed; a hub refuses it")
            .calls::<LoginDetail, _, _>(|(Path(engine), Json(code))| ApiCall::LoginCode(engine, code)),
        get("/v1/engines/{engine}/threads", "listThreads", "The engine's own conversations in the allowed folders, newest first")
            .calls::<Threads, _, _>(|(Path(engine), Query(query))| ApiCall::Threads(engine, query)),
        get("/v1/engines/{engine}/skills", "listSkills", "The skills that a session in a folder could invoke")
            .calls::<Skills, _, _>(|(Path(engine), Query(folder))| ApiCall::Skills(engine, folder)),
        get("/v1/files", "findFiles", "Files in a folder, by a part of their paths")
            .calls::<Files, _, _>(|Query(query)| ApiCall::Files(query)),
    ]
}

#[rustfmt::skip]
fn sessions() -> Vec<Route> {
    vec![
        get("/v1/sessions", "listSessions", "Sessions, newest first, perhaps filtered or searched")
            .calls::<Sessions, _, _>(|QueryWithMeta(page, meta)| ApiCall::Sessions(Box::new(SessionPage { meta, ..page }))),
        post("/v1/sessions", "createSession", "Makes a session; no engine starts until its first prompt")
            .status(StatusCode::CREATED)
            .calls::<SessionDetail, _, _>(|Json(new)| ApiCall::Create(new)),
        get("/v1/sessions/{id}", "getSession", "A session with its open asks")
            .calls::<SessionDetail, _, _>(|Path(id)| act(id, None, Act::Show)),
        patch("/v1/sessions/{id}", "amendSession", "Changes the settings of a session")
            .calls::<SessionDetail, _, _>(|(Path(id), OptionalJson(change))| act(id, None, Act::Amend(change))),
        delete("/v1/sessions/{id}", "forgetSession", "Stops a session and deletes its transcript, checkpoints and worktree")
            .status(StatusCode::NO_CONTENT)
            .calls::<(), _, _>(|(Path(id), OwnerSecret(owner))| act(id, owner, Act::Forget)),
        post("/v1/sessions/{id}/prompts", "sendPrompt", "Stores a prompt, which then gets exactly one turn_result")
            .status(StatusCode::ACCEPTED)
            .calls::<Accepted, _, _>(|(Path(id), Json(prompt))| act(id, None, Act::Prompt(prompt))),
        post("/v1/sessions/{id}/approvals/{ask}", "answerAsk", "Answers an ask; the first answer wins")
            .calls::<Done, _, _>(|(Path((id, ask)), OwnerSecret(owner), Json(answer))| act(id, owner, Act::Answer(ask, answer))),
        get("/v1/sessions/{id}/turns/{turn}", "getTurn", "A turn, and its result once it has one")
            .calls::<TurnDetail, _, _>(|Path((id, turn))| act(id, None, Act::Turn(turn))),
        post("/v1/sessions/{id}/turns/{turn}/interrupt", "interruptTurn", "Interrupts one turn, or cancels it if it is queued")
            .calls::<Done, _, _>(|(Path((id, turn)), OwnerSecret(owner))| act(id, owner, Act::Interrupt(Some(turn)))),
        get("/v1/sessions/{id}/events", "readEvents", "A page of events or, with Accept: text/event-stream, a stream that follows")
            .handled_by::<PageOrStream, _, _, _>(sse::events),
        post("/v1/sessions/{id}/interrupt", "interruptSession", "Ends the current turn; the queue goes on")
            .commands::<Done>(|| Act::Interrupt(None)),
        post("/v1/sessions/{id}/stop", "stopSession", "Ends the current turn, the queue and every process")
            .commands::<Done>(|| Act::Stop),
        post("/v1/sessions/{id}/fork", "forkSession", "Makes a session with a copy of this one's memory")
            .status(StatusCode::CREATED)
            .calls::<SessionDetail, _, _>(|(Path(id), OwnerSecret(_), OptionalJson::<Forking>(asked))| {
                act(id, None, if asked.at.is_some() || asked.worktree == Some(true) { Act::ForkWith(asked) } else { Act::Fork })
            }),
        get("/v1/sessions/{id}/diff", "getDiff", "What one turn or the whole session has changed, as a patch")
            .calls::<Diff, _, _>(|(Path(id), Query(turn))| act(id, None, Act::Diff(turn))),
        post("/v1/sessions/{id}/rewind", "rewindSession", "Puts the files and the memory back to before a turn, or takes that back")
            .calls::<Rewound, _, _>(|(Path(id), Json(asked))| act(id, None, Act::Rewind(asked))),
        post("/v1/sessions/{id}/commit", "commitSession", "Commits the work in its worktree")
            .calls::<Landing, _, _>(|(Path(id), OptionalJson(asked))| act(id, None, Act::Commit(asked))),
        post("/v1/sessions/{id}/merge", "mergeSession", "Merges its branch into the project")
            .commands::<Landing>(|| Act::Merge),
        get("/v1/sessions/{id}/skills", "listSessionSkills", "The skills that its prompts can invoke")
            .calls::<Skills, _, _>(|Path(id)| act(id, None, Act::Skills)),
        get("/v1/sessions/{id}/files", "findSessionFiles", "Files in the folder that it works in, by a part of their paths")
            .calls::<Files, _, _>(|(Path(id), Query(query))| act(id, None, Act::Files(query))),
        get("/v1/sessions/{id}/mcp-servers", "listMcpServers", "How its MCP servers stand; this opens its conversation")
            .calls::<McpServers, _, _>(|Path(id)| act(id, None, Act::McpServers)),
        post("/v1/sessions/{id}/compact", "compactSession", "Queues a turn that summarizes the conversation")
            .status(StatusCode::ACCEPTED)
            .commands::<Accepted>(|| Act::Compact),
        post("/v1/sessions/{id}/proceed", "proceedSession", "Runs what is queued, and lifts a hold")
            .commands::<Turns>(|| Act::Proceed),
        post("/v1/sessions/{id}/release", "releaseSession", "Frees the engine once the queue has run")
            .status(StatusCode::ACCEPTED)
            .commands::<Done>(|| Act::Release),
    ]
}

#[rustfmt::skip]
fn repairs() -> Vec<Route> {
    vec![
        get("/v1/repository", "getRepository", "A repository's repair settings and build profiles")
            .calls::<RepositoryDetail, _, _>(|Query(Folder { cwd, host })| {
                ApiCall::Repository(RepositoryChange { cwd, host, engine: None, auto_approve: None })
            }),
        patch("/v1/repository", "setRepository", "Changes those settings, and starts nothing")
            .calls::<RepositoryDetail, _, _>(|Json(change)| ApiCall::Repository(change)),
        post("/v1/repair-plans", "planRepair", "What a repair would do; it starts nothing")
            .calls::<RepairPlan, _, _>(|Json(new)| ApiCall::Plan(new)),
        post("/v1/repairs", "startRepair", "Starts a repair, which is aborted if its owner stops following")
            .status(StatusCode::CREATED)
            .calls::<StartedRepair, _, _>(|Json(new)| ApiCall::Repair(new)),
        get("/v1/repairs/{id}", "getRepair", "A repair, and its result once it has one")
            .calls::<RepairDetail, _, _>(|(Path(id), OwnerSecret(owner))| act(id, owner, Act::Verdict)),
        post("/v1/repairs/{id}/cancel", "cancelRepair", "Ends a repair, and returns when its processes are gone")
            .commands::<RepairDetail>(|| Act::Cancel),
        post("/v1/repairs/{id}/undo", "undoRepair", "Restores the files that its agent changed")
            .calls::<Restored, _, _>(|(Path(id), OptionalJson(Undoing { force, owner }))| {
                act(id, owner, Act::Undo { force: force.unwrap_or_default() })
            }),
    ]
}

fn act(id: SessionId, owner: Option<String>, act: Act) -> ApiCall {
    ApiCall::Session { id, owner, act }
}

impl Head {
    /// For an act with no options. A repair's secret may come in the body or in the header.
    fn commands<O: schemars::JsonSchema>(self, command: fn() -> Act) -> Route {
        self.calls::<O, _, _>(
            move |(Path(id), OwnerSecret(header), OptionalJson(Ownership { owner }))| {
                act(id, owner.or(header), command())
            },
        )
    }
}
