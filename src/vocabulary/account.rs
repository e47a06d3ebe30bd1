//! An engine's login, and the limits of its plan.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Family, Limits};

/// Whom an engine is logged in as.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Account {
    /// The engine's family.
    pub engine: Family,
    /// Whether it has a login.
    pub status: AccountStatus,
    /// The engine's word for the kind of login, such as `chatgpt` or `api_key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// That of the account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    /// The subscription, such as `plus` or `max`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// Only a subscription has any.
    pub limits: Vec<RateLimit>,
    /// Why the limits could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits_error: Option<String>,
}

impl Account {
    pub(crate) fn new(engine: Family, status: AccountStatus) -> Self {
        Self {
            engine,
            status,
            method: None,
            email: None,
            plan: None,
            limits: Vec::new(),
            limits_error: None,
        }
    }
}

words! {
    /// Whether an engine has a login.
    AccountStatus, "an account's status" {
        /// It has one.
        LoggedIn = "logged_in",
        /// It needs one.
        LoggedOut = "logged_out",
        /// Its model provider takes none.
        NotNeeded = "not_needed",
    }
}

/// How much of one limit is used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RateLimit {
    /// The engine's name for it, such as `codex/primary` or `five_hour`.
    pub id: String,
    /// It is spent at 100.
    pub used_percent: u32,
    /// The length of the time that it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window_minutes: Option<u64>,
    /// In RFC 3339.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "server", schemars(with = "Option<super::schema::Timestamp>"))]
    pub resets_at: Option<String>,
}

impl RateLimit {
    /// `resets_at` is in Unix seconds.
    pub(crate) fn new(
        id: String,
        used_percent: f64,
        window_minutes: Option<u64>,
        resets_at: Option<u64>,
    ) -> Self {
        let since_1970 =
            resets_at.map(Duration::from_secs).filter(|time| *time < 100 * Limits::NEVER);
        let date =
            |time| humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + time).to_string();
        // Only a spent limit may read as 100.
        let used_percent =
            if used_percent < 100.0 { used_percent.round().min(99.0) } else { used_percent };
        Self {
            id,
            used_percent: used_percent as u32,
            window_minutes,
            resets_at: since_1970.map(date),
        }
    }
}

/// The payload of `rate_limits`.
#[derive(Default, Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RateLimits {
    /// All that the engine knows of.
    pub limits: Vec<RateLimit>,
}

impl RateLimits {
    /// Takes `newer` in, and gives it if a percentage differs. Reset times drift by themselves.
    pub(crate) fn changed_to(&mut self, newer: Vec<RateLimit>) -> Option<Self> {
        let shares = |limits: &[RateLimit]| {
            Vec::from_iter(limits.iter().map(|limit| (limit.id.clone(), limit.used_percent)))
        };
        (!newer.is_empty() && shares(&newer) != shares(&self.limits)).then(|| {
            self.limits = newer;
            self.clone()
        })
    }
}

/// Where a person signs in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LoginLink {
    /// The page to open.
    pub url: String,
    /// What to type on that page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// Whether the page ends with a code, which must be given to the login.
    pub gives_code: bool,
}

words! {
    /// Where the person's browser is.
    LoginFlow, "a login flow" {
        /// On the engine's machine.
        Browser = "browser",
        /// On any device.
        Device = "device",
    }
}
