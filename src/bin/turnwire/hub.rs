//! `turnwire host` and `turnwire hub`.

use std::net::IpAddr;

use turnwire::{
    Service,
    hub::{Host, Hub, Nats},
};

use crate::{
    args::{self, NatsFlags},
    exit::{Exit, Outcome},
    serve::{address, announce, policy, until_signal},
    terminal,
};

pub async fn host(service: &Service, args: args::Host) -> Outcome {
    let mut host = Host::new(&args.name, policy(args.policy, is_loopback(&args.nats.nats))?);
    host = args.label.into_iter().fold(host, |host, (key, value)| host.label(key, value));
    host = args.capacity.into_iter().fold(host, Host::capacity);
    let joined = host.join(service, nats(args.nats)).await?;
    until_signal(async |stop| {
        terminal::print(&format!("The host {} is online.", args.name))?;
        Ok(joined.run(stop).await?)
    })
    .await
}

pub async fn hub(args: args::Hub) -> Outcome<Exit> {
    let address = address(&args.listen.listen)?;
    let hub = args.replicas.into_iter().fold(Hub::new(), Hub::replicas);
    let joined = args.retention.into_iter().fold(hub, Hub::retention).join(nats(args.nats)).await?;
    until_signal(async |stop| {
        joined.serve(announce(address, args.listen).await?, stop).await;
        Ok(())
    })
    .await
}

fn nats(flags: NatsFlags) -> Nats {
    let mut nats = flags.nats_creds.into_iter().fold(Nats::new(flags.nats), Nats::credentials);
    nats = flags.nats_ca.into_iter().fold(nats, Nats::certificate_authority);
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
