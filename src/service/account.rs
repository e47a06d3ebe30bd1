//! Asks an engine whom it is logged in as.

use super::{
    Service,
    family::{Ability, FamilyRow, Protocol},
    pool::Lease,
};
use crate::{
    Account, Error, Family, Posture, RateLimit, Result, SessionSpec,
    process::Launch,
    wire::{
        claude,
        codex::{self, failure::Quotas, params::Call},
    },
};

impl Service {
    /// An engine's login, its plan, and how much of the plan's limits is used.
    pub async fn account(&self, family: &Family) -> Result<Account> {
        let row = self.config().row(family)?;
        row.require(Ability::Account)?;
        match row.protocol {
            Protocol::AppServer => self.codex_account(family).await,
            _ => self.claude_account(row).await,
        }
    }

    async fn codex_account(&self, family: &Family) -> Result<Account> {
        let read = async |lease: &mut Lease| {
            let account =
                codex::account::account(family.clone(), &lease.call(Call::read_account()).await?);
            if account.plan.is_none() {
                return Ok(account);
            }
            let (mut quotas, result) =
                (Quotas::default(), lease.call(Call::read_rate_limits()).await);
            Ok(with_limits(
                account,
                result.map(|result| quotas.read(&result)).map(|()| quotas.limits()),
            ))
        };
        self.shared.with_lease(&SessionSpec::new(family.clone(), ""), read).await
    }

    async fn claude_account(&self, row: &FamilyRow) -> Result<Account> {
        let arguments = claude::account::STATUS_ARGUMENTS.map(String::from).into();
        let mut command = Launch { arguments, ..self.config().launch(row, None)? }.command();
        let failed = |why: String| {
            Error::engine(format!("`claude auth status` failed: {:.600}", why.trim()))
        };
        let output = async { command.output().await.map_err(|error| failed(error.to_string())) };
        let output = self.shared.within_call_limit(output).await?;
        let account =
            claude::account::account(row.family.clone(), &String::from_utf8_lossy(&output.stdout))
                .ok_or_else(|| failed(String::from_utf8_lossy(&output.stderr).into()))?;
        if account.plan.is_none() {
            return Ok(account);
        }
        let spec = SessionSpec::new(row.family.clone(), std::path::MAIN_SEPARATOR_STR)
            .posture(Posture::Converse);
        let reply = self.shared.try_conversation(&spec, Some(claude::account::read_limits())).await;
        let unfetched = || {
            Error::engine(
                "claude did not fetch them; it is offline, or its other traffic is switched off",
            )
        };
        Ok(with_limits(
            account,
            reply.and_then(|reply| claude::account::limits(&reply).ok_or_else(unfetched)),
        ))
    }
}

fn with_limits(account: Account, limits: Result<Vec<RateLimit>>) -> Account {
    match limits {
        Ok(limits) => Account { limits, ..account },
        Err(error) => Account { limits_error: Some(error.to_string()), ..account },
    }
}
