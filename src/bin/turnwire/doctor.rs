//! `turnwire doctor`.

use turnwire::{Diagnosis, Health, Service};

use crate::{
    args::DoctorFlags,
    exit::{Exit, Failure, Outcome},
    terminal::{self, BAD, BOLD, DIM, GOOD, WARN, labelled, paint},
};

pub async fn doctor(service: &Service, args: &DoctorFlags) -> Outcome {
    let mut diagnoses = service.diagnose(&args.cwd).await?;
    diagnoses.retain(|diagnosis| {
        args.engine.as_ref().is_none_or(|engine| engine == diagnosis.engine.as_str())
    });
    if diagnoses.is_empty() {
        return Err(Failure::usage("there is no such engine"));
    }
    // An engine that is not installed is a problem only when none is.
    let has_any = diagnoses.iter().any(|diagnosis| diagnosis.path.is_some());
    let (in_use, absent): (Vec<_>, Vec<_>) =
        diagnoses.iter().partition(|diagnosis| diagnosis.path.is_some() || !has_any);
    if args.json {
        terminal::print_json(&diagnoses)?;
    } else {
        in_use.iter().copied().try_for_each(print)?;
        for Diagnosis { engine, .. } in absent {
            let advice = format!("not found; `turnwire doctor --engine {engine}` says more");
            terminal::print(&labelled(BOLD, engine.as_str(), &advice))?;
        }
    }
    let mut checks = in_use.iter().flat_map(|diagnosis| &diagnosis.checks);
    Ok(match checks.find(|check| check.status == Health::Problem).map(|check| check.name) {
        None => Exit::Done,
        Some("binary" | "login") => Exit::NoEngine,
        Some(_) => Exit::Failed,
    })
}

fn print(diagnosis: &Diagnosis) -> std::io::Result<()> {
    terminal::print(&paint(BOLD, diagnosis.engine.as_str()))?;
    for check in &diagnosis.checks {
        let style = match check.status {
            Health::Ok => GOOD,
            Health::Warning => WARN,
            _ => BAD,
        };
        terminal::print(&labelled(
            style,
            &format!("  {:7}", check.status),
            &format!("{:7}  {}", check.name, check.detail),
        ))?;
        let tried = diagnosis
            .tried
            .iter()
            .filter(|_| check.name == "binary" && diagnosis.path.is_none())
            .map(|path| format!("tried {}", path.display()));
        for line in tried.chain(check.cure.clone()) {
            terminal::print(&paint(DIM, &format!("{:19}{line}", "")))?;
        }
    }
    Ok(())
}
