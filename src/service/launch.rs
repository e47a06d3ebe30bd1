//! Makes the command that opens one session's engine.

use std::sync::Arc;

use super::family::{FamilyRow, Protocol};
use crate::{Error, Posture, Result, driver::protocol::Opening, process::Launch};

/// Completes `launch`, the one that any session of this family would have.
pub async fn for_session(
    mut launch: Launch,
    row: &FamilyRow,
    opening: &mut Opening,
    login_advice: String,
) -> Result<Launch> {
    // Only a narrower posture has the hook that keeps a plan from editing.
    if opening.next_turn.options.plan && opening.spec.posture == Posture::Unrestricted {
        Arc::make_mut(&mut opening.spec).posture = Posture::Ask;
    }
    if opening.next_turn.options.review.is_some() {
        let spec = Arc::make_mut(&mut opening.spec);
        (spec.posture, spec.network, spec.add_dirs) = (Posture::ReadLocal, false, Vec::new());
    }
    let spec = opening.spec.clone();
    opening.terms = row.terms(&spec, login_advice)?;
    if row.protocol != Protocol::AppServer {
        launch.arguments.extend_from_slice(&row.posture_settings(spec.posture)?.arguments);
        // With the session's tag in its environment, no other session's launch equals this one.
        launch.environment.insert(opening.tag.clone().into(), "1".into());
        launch.environment.insert("PWD".into(), spec.cwd.clone().into());
        launch.folder = Some(spec.cwd.clone());
    }
    (row.prepare)(&mut launch, opening).await?;
    Ok(launch)
}

/// A value that cannot be taken for a flag.
pub fn argument(what: &str, value: &str) -> Result<String> {
    if value.is_empty() || value.starts_with('-') || value.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "a {what} cannot be empty, begin with `-` or hold control characters"
        )));
    }
    Ok(value.into())
}
