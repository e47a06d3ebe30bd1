//! What this machine can drive, and installing what it lacks.

use serde_json::{Value, json};

use super::Local;
use crate::{
    EngineInfo, Family, InstallScope, Posture,
    server::{
        bodies::Installation,
        problem::{Problem, Reply},
    },
};

impl Local {
    pub fn describe(&self) -> Value {
        json!({
            "name": self.name,
            "online": true,
            "allow": self.policy.folders,
            "max_posture": self.policy.max_posture,
            "attachment_bytes": self.service.limits().attachment_bytes,
            "engines": self.engines(),
        })
    }

    /// Each with only the postures that the policy allows.
    pub fn engines(&self) -> Vec<Value> {
        let describe = |mut engine: EngineInfo| {
            engine.postures.retain(|offered| self.policy.posture(offered).is_ok());
            engine.abilities.retain(|ability| ability != "connect");
            let mut described = json!(engine);
            described["install_command"] = self.install_command(&engine.engine).ok().into();
            described
        };
        self.service.engines().into_iter().map(describe).collect()
    }

    pub(super) async fn install(&self, engine: &Family, consent: Installation) -> Reply<Value> {
        self.here(consent.host)?;
        self.policy.require(Posture::Ask, "installing an engine")?;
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
        Ok(json!({"engines": self.engines()}))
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

    /// A family or posture that does not exist is left for the service to name.
    pub(super) fn require_posture(&self, engine: &Family, posture: Posture) -> Reply<()> {
        self.policy.require(posture, &format!("the posture {posture}"))?;
        if self.policy.reaches(Posture::Ask) {
            return Ok(());
        }
        let families = self.families.iter().filter(|other| other.engine == *engine);
        families
            .flat_map(|family| &family.postures)
            .filter(|other| other.posture == posture)
            .try_for_each(|offered| self.policy.posture(offered))
    }
}
