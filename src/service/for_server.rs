//! What the server may ask of a service, beyond the public API.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use super::{InstallScope, Service, intake, shut_down};
use crate::{
    Error, ErrorKind, Family, Result,
    plumbing::random,
    process::sweep::{ProcessTree, tag_variable},
    workspace::git::root_of,
};

impl Service {
    /// The root of the git checkout that holds `folder`, from which the paths of a diff start.
    pub(crate) fn repository_root(folder: &Path) -> Option<PathBuf> {
        root_of(&intake::folder(folder).ok()?).map(PathBuf::from)
    }

    /// Runs [`Config::install_command`](crate::Config::install_command), within the limit `build`.
    /// Show that command and get consent first.
    pub(crate) async fn install(&self, family: &Family, scope: InstallScope) -> Result<()> {
        let mut command =
            tokio::process::Command::from(self.shared.config.install_command(family, scope)?);
        let tag = tag_variable(&random());
        command
            .env(&tag, "1")
            .env(&self.shared.pool.owner_tag, "1")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        // A sweep of its group must not reach whoever started us.
        #[cfg(unix)]
        command.process_group(0);
        let work = |shared: std::sync::Arc<super::Shared>| async move {
            let output = tokio::time::timeout(shared.limits.build, command.output());
            let output = shared.closing.run_until_cancelled(output).await;
            ProcessTree::tagged(&tag).end(Duration::ZERO).await?;
            let late =
                |_| Error::new(ErrorKind::Timeout, "npm did not finish within the limit `build`");
            match output.ok_or_else(shut_down)?.map_err(late)? {
                Ok(output) if output.status.success() => Ok(()),
                Ok(output) => {
                    let stderr = String::from_utf8_lossy(&output.stderr);
                    Err(Error::engine(format!(
                        "npm ended with {}: {:.2000}",
                        output.status,
                        stderr.trim()
                    )))
                }
                Err(error) => Err(Error::engine(format!("npm could not be run: {error}"))),
            }
        };
        self.shared.uncancelled(work).await
    }
}
