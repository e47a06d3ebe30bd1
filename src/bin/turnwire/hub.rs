//! `turnwire host` and `turnwire hub`.

use std::net::IpAddr;

use turnwire::{
    Service,
    hub::{Host, Hub, Nats},
};

use crate::{
    args::{self, NatsFlags},
    exit::Outcome,
    serve::{address, announce, policy, until_signal},
    terminal,
};

pub async fn host(service: &Service, args: args::HostFlags) -> Outcome {
    let mut host = Host::new(&args.name, policy(args.policy, is_loopback(&args.nats.nats))?);
    host = args.label.into_iter().fold(host, |host, (key, value)| host.label(key, value));
    if let Some(capacity) = args.capacity {
        host = host.capacity(capacity);
    }
    let joined = host.join(service, nats(args.nats)).await?;
    until_signal(async |stop| {
        terminal::print(&format!("The host {} is online.", args.name))?;
        tracing::info!(name = args.name, pid = std::process::id(), "host online");
        Ok(joined.run(stop).await?)
    })
    .await
}

pub async fn hub(args: args::HubFlags) -> Outcome {
    let address = address(&args.listen.listen)?;
    let mut hub = Hub::new();
    if let Some(replicas) = args.replicas {
        hub = hub.replicas(replicas);
    }
    if let Some(retention) = args.retention {
        hub = hub.retention(retention);
    }
    let joined = hub.join(nats(args.nats)).await?;
    until_signal(async |stop| {
        joined.serve(announce(address, args.listen, &args.log).await?, stop).await;
        Ok(())
    })
    .await
}

fn nats(flags: NatsFlags) -> Nats {
    let mut nats = Nats::new(flags.nats);
    if let Some(file) = flags.nats_creds {
        nats = nats.credentials(file);
    }
    if let Some(nats_ca) = flags.nats_ca {
        nats = nats.certificate_authority(nats_ca);
    }
    match flags.nats_cert.zip(flags.nats_key) {
        Some((certificate, key)) => nats.client_certificate(certificate, key),
        None => nats,
    }
}

fn is_loopback(urls: &str) -> bool {
    urls.split(',').all(|url| {
        url.trim().parse::<async_nats::ServerAddr>().is_ok_and(|server| {
            let host = server.host();
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        })
    })
}
