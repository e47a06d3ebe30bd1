//! Changes the settings of a session.

use super::{Session, intake};
use crate::{Result, Rule, SessionSpec};

impl Session {
    /// Changes the session's settings, or gives its environment again after a restart.
    ///
    /// Its budget, rules, timeout for asks, title and `meta` can change at any time, and are in force on
    /// return. A queue that waited for a higher budget then goes on, in the process that was running it.
    ///
    /// Any other change is a [`Conflict`](crate::ErrorKind::Conflict) while the session has an engine, so
    /// [`stop`](Self::stop) or [`release`](Self::release) it first. Its family and tools are
    /// fixed. So is its folder, unless that has been moved or deleted.
    pub async fn amend(&self, change: impl FnOnce(SessionSpec) -> SessionSpec) -> Result<()> {
        let before = self.spec().await?.0;
        let mut after = change(before.clone());
        if after == before {
            return Ok(());
        }
        after = intake::amendment(&before, after, &self.shared.config)?;
        let environment = std::mem::replace(&mut after.environment, before.environment.clone());
        let is_new_environment = environment != before.environment;
        let mut watch = self.watch();
        let store = |this: Self| async move {
            let command = if after == before {
                None
            } else {
                this.write_unowned(move |db, session| db.amend(session, &before, after)).await?
            };
            if is_new_environment {
                this.shared.set_environment(&this.session, environment);
            }
            Ok(command.inspect(|_| this.wake_actor()))
        };
        let Some(number) = self.uncancelled(store).await? else { return Ok(()) };
        self.in_time(watch.until(move |db, _| Ok(db.is_handled(number)?.then_some(())))).await
    }

    /// Gives it a title.
    pub async fn rename(&self, title: &str) -> Result<()> {
        self.amend(|spec| spec.title(title)).await
    }

    /// Its rules, with those that `accept_for_session` has added.
    pub async fn rules(&self) -> Result<Vec<Rule>> {
        Ok(self.read(|db, session| db.oversight(session)).await?.rules)
    }
}
