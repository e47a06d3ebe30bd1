//! Repairs the build of the current folder, and keeps the agent's changes only if they fix it.

use turnwire::{Config, Repair, Result, Service, payload::Verdict};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let service = Service::open(Config::new(Config::default_data_dir()?)).await?;
    let outcome = repair(&service).await;
    service.shutdown().await;
    outcome
}

async fn repair(service: &Service) -> Result<()> {
    let plan = service.plan_repair(Repair::new(".").attempts(2)).await?;
    println!("{plan}");
    let run = plan.start().await?;
    let result = run.wait().await?;
    println!("{}: {:?}", result.verdict, result.changed);
    if (result.verdict != Verdict::Fixed || result.caveat().is_some()) && !result.changed.is_empty()
    {
        println!("restored {:?}", service.undo(run.id()).await?);
    }
    Ok(())
}
