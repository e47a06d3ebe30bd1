//! What this machine can drive, what its engines offer, and installing what it lacks.

use super::Local;
use crate::{
    EngineInfo, Family, InstallScope, Result, SessionSpec, ThreadListing,
    server::{
        bodies::{Folder, FolderFileQuery, Installation, LIST_PAGE, ThreadQuery, page_length},
        problem::{Problem, Reply},
        replies::{EngineDetail, Engines, Files, HostDetail, Skills, Threads, Verbatim},
    },
};

impl Local {
    pub(super) fn describe(&self) -> Result<HostDetail> {
        Ok(HostDetail {
            name: self.name.clone(),
            online: true,
            allow: self.policy.folders.clone(),
            max_posture: self.policy.max_posture,
            attachment_bytes: self.service.limits().attachment_bytes,
            engines: self.engines()?,
            in_hub: None,
        })
    }

    /// Each with only the postures that the policy allows.
    pub fn engines(&self) -> Result<Vec<Verbatim<EngineDetail>>> {
        let describe = |mut info: EngineInfo| {
            info.postures.retain(|offered| self.policy.posture(offered).is_ok());
            info.abilities.retain(|ability| ability != "connect");
            Verbatim::new(&EngineDetail {
                install_command: self.install_command(&info.engine).ok(),
                info,
            })
        };
        self.service.engines().into_iter().map(describe).collect()
    }

    pub(super) async fn threads(&self, engine: &Family, query: ThreadQuery) -> Reply<Threads> {
        let folders = match &query.cwd {
            Some(folder) => vec![self.policy.folder(folder)?],
            None => self.policy.folders.clone(),
        };
        let listing = ThreadListing::newest(page_length(query.limit, LIST_PAGE)?)
            .search(query.q.unwrap_or_default());
        Ok(Threads {
            threads: self
                .service
                .threads(engine, folders.iter().fold(listing, ThreadListing::under))
                .await?,
        })
    }

    pub(super) async fn skills(&self, engine: Family, Folder { cwd, .. }: Folder) -> Reply<Skills> {
        Ok(Skills {
            skills: self
                .service
                .skills(SessionSpec::new(engine, self.policy.folder(&cwd)?))
                .await?,
        })
    }

    pub(super) async fn files(
        &self,
        FolderFileQuery { cwd, q, limit, .. }: FolderFileQuery,
    ) -> Reply<Files> {
        let (folder, limit) = (self.policy.folder(&cwd)?, page_length(limit, LIST_PAGE)?);
        Ok(Files { files: self.service.find_files(folder, &q.unwrap_or_default(), limit).await? })
    }

    pub(super) async fn install(&self, engine: &Family, consent: Installation) -> Reply<Engines> {
        let command = self.install_command(engine)?;
        if consent.command != command {
            return Err(Problem::conflict(format!(
                "nothing was installed, because the command would be: {command}"
            )));
        }
        let _alone = self.installing.lock().await;
        self.service.install(engine, InstallScope::DataDir).await?;
        Ok(Engines { engines: self.engines()? })
    }

    fn install_command(&self, engine: &Family) -> Reply<String> {
        let command = self.service.config().install_command(engine, InstallScope::DataDir)?;
        let words = Vec::from_iter(
            [command.get_program()]
                .into_iter()
                .chain(command.get_args())
                .map(|word| word.to_string_lossy()),
        );
        shlex::try_join(words.iter().map(AsRef::as_ref))
            .map_err(|error| Problem::invalid(error.to_string()))
    }
}
