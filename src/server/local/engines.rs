//! What this machine can drive, and installing what it lacks.

use super::Local;
use crate::{
    EngineInfo, Family, InstallScope, Result,
    server::{
        bodies::Installation,
        problem::{Problem, Reply},
        replies::{EngineDetail, Engines, HostDetail, Verbatim},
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

    pub(super) async fn install(&self, engine: &Family, consent: Installation) -> Reply<Engines> {
        let command = self.install_command(engine)?;
        if consent.command != command {
            return Err(Problem::new(
                409,
                "conflict",
                format!("nothing was installed, because the command would be: {command}"),
            ));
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
