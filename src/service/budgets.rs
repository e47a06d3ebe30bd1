//! Checks that a budget can be kept, before it is stored.

use super::{
    Config,
    family::{Ability, Protocol},
};
use crate::{Budget, Error, ErrorKind, Result, SessionSpec};

/// `model` is that of one turn. What the ceilings add to the budget must be measurable too.
pub fn check(turn: Budget, model: Option<&str>, spec: &SessionSpec, config: &Config) -> Result<()> {
    if spec.is_repair {
        return Ok(());
    }
    let all = [spec.oversight.budget, config.ceilings.turn, config.ceilings.session]
        .into_iter()
        .fold(turn, Budget::within);
    let row = config.row(&spec.family)?;
    if all.tokens.is_some() {
        row.require(Ability::TokenBudget)?;
    }
    if all.usd.is_none() {
        return Ok(());
    }
    row.require(Ability::UsdBudget)?;
    let model = model
        .or(spec.model.as_deref())
        .or(spec.config.get("model").and_then(|model| model.as_str()));
    let is_priced =
        model.map_or(!config.prices.is_empty(), |model| config.prices.contains_key(model));
    if row.protocol == Protocol::AppServer && !is_priced {
        let message = format!(
            "{} gives no cost, so a budget in dollars needs the price of {} under [prices] in config.toml, or in the library from `Config::price`",
            row.family,
            model.unwrap_or("its model")
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
}
