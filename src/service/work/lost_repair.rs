//! Gives a repair whose process died the result that it could not give itself.

use crate::{
    Payload, Result, TurnId,
    driver::session::{Record, TurnFiles},
    payload::{Finding, RepairResult, Verdict},
    service::shared::Shared,
    store::SessionRef,
};

/// `None` if it has a result. `files` are its last, which may not be committed yet.
pub async fn result(
    shared: &Shared,
    session: &SessionRef,
    turn: &TurnId,
    files: Option<TurnFiles>,
) -> Result<Option<Record>> {
    let own = session.clone();
    if shared.store.read(move |db| db.info(&own)).await?.verdict.is_some() {
        return Ok(None);
    }
    let TurnFiles { root, changes, is_late, .. } = files.unwrap_or_default();
    let mut changed = Vec::new();
    if let Some((root, changes)) = root.zip(changes) {
        let (set, _) =
            shared.in_workspace(&root, move |workspace| workspace.changes(&changes)).await?;
        changed.extend(set.files().map(|change| change.path.name().into_owned()));
    }
    let id = &session.id;
    let message = match (changed.is_empty(), is_late) {
        (true, _) => {
            "the repair died before its verdict, with no file changed; run it again".into()
        }
        (_, true) => format!(
            "the repair died while its agent was at work; `turnwire undo {id} --force` puts the changed files back, with any edit made since"
        ),
        _ => format!(
            "the repair died before its verdict; `turnwire undo {id}` puts the changed files back"
        ),
    };
    let findings = vec![Finding::note("crashed", message).in_headline()];
    let result =
        RepairResult { repair: id.clone(), verdict: Verdict::Unverified, changed, findings };
    Ok(Some(Record::Event(turn.into(), Payload::RepairResult(result))))
}
