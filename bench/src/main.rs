//! Prints the figures of `docs/performance.md` and `docs/hub.md`. Run it with `scripts/bench [PART…]`.

mod checkpoints;
mod fleet;
mod floods;
mod history;
mod hub;
mod keeper;
mod latency;
mod meter;
mod paced;
mod programs;
mod report;
mod search;
mod server;

use anyhow::{Result, bail};

use crate::programs::Programs;

type Part = fn(&Programs) -> Result<()>;

const PARTS: [(&str, Part); 12] = [
    ("paced", paced::paced),
    ("keeper", keeper::keeper),
    ("floods", floods::floods),
    ("store", history::growth),
    ("first-delta", latency::first_delta),
    ("one-shot", latency::one_shot),
    ("sessions", fleet::sessions),
    ("followers", fleet::followers),
    ("history", history::reading),
    ("search", search::search),
    ("checkpoints", checkpoints::checkpoints),
    ("hub", hub::hub),
];

fn main() -> Result<()> {
    let (wanted, names) = (Vec::from_iter(std::env::args().skip(1)), PARTS.map(|part| part.0));
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        bail!("there is no part {unknown:?}; the parts are {}", names.join(", "));
    }
    let programs = Programs::find()?;
    for (name, part) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            part(&programs)?;
        }
    }
    Ok(())
}
