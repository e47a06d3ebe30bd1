//! The one login that each engine may have under way. It is held only in memory.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    Family, Login, LoginFlow, Service,
    server::{
        problem::{Problem, Reply},
        replies::LoginDetail,
    },
};

/// How long the reply to a code waits for the engine to try it.
const CODE_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Logins(tokio::sync::Mutex<BTreeMap<Family, Login>>);

impl Logins {
    pub async fn start(
        &self,
        service: &Service,
        engine: Family,
        flow: Option<LoginFlow>,
    ) -> Reply<LoginDetail> {
        let mut logins = self.0.lock().await;
        // It may hold the port that the new one needs.
        if let Some(earlier) = logins.remove(&engine) {
            earlier.cancel().await;
        }
        let login = service.login(&engine, flow.unwrap_or(LoginFlow::Browser)).await?;
        Ok(detail(logins.entry(engine).or_insert(login)))
    }

    pub async fn show(&self, engine: &Family) -> Reply<LoginDetail> {
        Ok(detail(&self.find(engine).await?))
    }

    pub async fn cancel(&self, engine: &Family) -> Reply<LoginDetail> {
        let login = self.find(engine).await?;
        login.cancel().await;
        Ok(detail(&login))
    }

    pub async fn enter_code(&self, engine: &Family, code: &str) -> Reply<LoginDetail> {
        let login = self.find(engine).await?;
        login.enter_code(code).await?;
        let _ = tokio::time::timeout(CODE_PATIENCE, login.wait()).await;
        Ok(detail(&login))
    }

    async fn find(&self, engine: &Family) -> Reply<Login> {
        let none = || Problem::not_found(format!("this server has started no login to {engine}"));
        self.0.lock().await.get(engine).cloned().ok_or_else(none)
    }
}

fn detail(login: &Login) -> LoginDetail {
    let (status, link, error) = match login.outcome() {
        None => ("waiting", Some(login.link().clone()), None),
        Some(Ok(())) => ("succeeded", None, None),
        Some(Err(error)) => ("failed", None, Some(error.to_string())),
    };
    LoginDetail { status, link, error }
}
