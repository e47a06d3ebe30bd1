//! What a hub adds to `serve`, on one NATS server and on a cluster of three.

use std::{
    net::TcpListener,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use turnwire::testkit::Rig;

use crate::{
    fleet::in_parallel,
    meter::{cpu_seconds, median, pss},
    programs::Programs,
    server::{Daemon, Server},
};

const TURNS: usize = 201;
const COMMANDS: usize = 20_000;
const CALLERS: usize = 20;
const TURNS_A_CALLER: usize = 100;
const IDLE_HOSTS: usize = 50;
const IDLE: Duration = Duration::from_secs(30);

/// Its parts stop in this order.
pub struct Setup {
    hosts: Vec<Daemon>,
    pub server: Server,
    nats: Vec<Daemon>,
    url: String,
    rig: Rig,
}

pub fn hub(programs: &Programs) -> Result<()> {
    println!(
        "| Through | First delta | One flood, events a second | Short turns a second | CPU a short turn: host, hub, NATS |\n|---|---|---|---|---|"
    );
    for (name, servers) in
        [("`serve`", 0), ("A hub, one NATS server", 1), ("A hub, three replicas", 3)]
    {
        let setup = Setup::start(programs, programs.stand_in_rig()?, servers)?;
        let (latency, flood) = (first_delta(&setup.server)?, flood(&setup.server)?);
        let (rate, costs) = setup.cost(|| short_turns(&setup.server))?;
        let costs = costs
            .map(|seconds| format!("{:.1}", seconds * 1e3 / (CALLERS * TURNS_A_CALLER) as f64));
        let costs = if servers == 0 { costs[1].clone() } else { costs.join(", ") };
        println!("| {name} | {:.1} ms | {flood:.0} | {rate:.0} | {costs} ms |", latency * 1e3);
    }
    idle_hosts(programs)
}

/// From the start of the request that sends the prompt.
fn first_delta(server: &Server) -> Result<f64> {
    let session = server.session()?;
    let mut events = server.follow(&format!("sessions/{session}/events"))?;
    let mut until = |kind: &str| {
        events
            .find(|event| event.contains(&format!(r#""kind":"{kind}""#)))
            .context("the stream ended")
    };
    let times = (0..TURNS).map(|_| {
        // Without a pause this would be a flood, which is sent in batches.
        thread::sleep(Duration::from_millis(100));
        thread::scope(|scope| {
            let (began, sender) =
                (Instant::now(), scope.spawn(|| server.prompt(&session, "hello")));
            let seconds = until("text_delta").map(|_| began.elapsed().as_secs_f64());
            until("turn_result")?;
            sender.join().ok().context("a thread failed")?.and(seconds)
        })
    });
    Ok(median(times.collect::<Result<Vec<_>>>()?))
}

fn flood(server: &Server) -> Result<f64> {
    let rates = (0..5).map(|_| {
        let (session, began) = (server.session()?, Instant::now());
        Ok(server.complete(&session, &format!("items {COMMANDS}"))? as f64
            / began.elapsed().as_secs_f64())
    });
    Ok(median(rates.collect::<Result<Vec<_>>>()?))
}

/// Each is sent, and followed to its end on a stream of its own.
fn short_turns(server: &Server) -> Result<f64> {
    let began = Instant::now();
    in_parallel(0..CALLERS, |_| {
        let session = server.session()?;
        (0..TURNS_A_CALLER).try_for_each(|_| server.complete(&session, "hello").map(drop))
    })?;
    Ok((CALLERS * TURNS_A_CALLER) as f64 / began.elapsed().as_secs_f64())
}

fn idle_hosts(programs: &Programs) -> Result<()> {
    let mut setup = Setup::start(programs, programs.stand_in_rig()?, 3)?;
    let memory =
        |setup: &Setup| setup.nats.iter().map(|server| pss(server.pid())).sum::<Result<f64>>();
    let before = memory(&setup)?;
    while setup.hosts.len() < IDLE_HOSTS {
        setup.add_host(programs)?;
    }
    let ((), [hosts, hub, nats]) = setup.cost(|| {
        thread::sleep(IDLE);
        Ok(())
    })?;
    let share = |seconds: f64| seconds / IDLE.as_secs_f64() * 100.0;
    println!(
        "\n- {IDLE_HOSTS} idle hosts on three replicas, as shares of a core: each host {:.1}%, the hub {:.1}%, the NATS servers together {:.1}%. Those grew by {:.0} MiB together",
        share(hosts) / IDLE_HOSTS as f64,
        share(hub),
        share(nats),
        memory(&setup)? - before,
    );
    Ok(())
}

impl Setup {
    /// With no NATS server, it is `serve`.
    pub fn start(programs: &Programs, rig: Rig, servers: usize) -> Result<Self> {
        let sockets = (0..2 * servers)
            .map(|_| TcpListener::bind("127.0.0.1:0"))
            .collect::<Result<Vec<_>, _>>()?;
        let urls = sockets.into_iter().map(|socket| Ok(format!("nats://{}", socket.local_addr()?)));
        let urls = urls.collect::<Result<Vec<_>>>()?;
        let (clients, routes) = urls.split_at(servers);
        let nats = clients.iter().zip(routes).map(|(client, route)| {
            let port = client.rsplit(':').next().unwrap_or_default();
            let mut command = Command::new(&programs.nats);
            command
                .args(["-js", "-a", "127.0.0.1", "-p", port, "-n", port, "-sd"])
                .arg(rig.root().join(port));
            if servers > 1 {
                command.args([
                    "--cluster_name",
                    "bench",
                    "--cluster",
                    route,
                    "--routes",
                    &routes.join(","),
                ]);
            }
            let daemon = Daemon(command.env_clear().stderr(Stdio::null()).spawn()?);
            thread::sleep(Duration::from_millis(500));
            Ok(daemon)
        });
        let (nats, url, replicas) =
            (nats.collect::<Result<Vec<_>>>()?, clients.join(","), servers.to_string());
        let arguments = if servers == 0 {
            &["serve"][..]
        } else {
            &["hub", "--nats", &url, "--replicas", &replicas]
        };
        let mut setup = Self {
            hosts: Vec::new(),
            server: Server::start(programs.turnwire(&rig, arguments))?,
            nats,
            url,
            rig,
        };
        if servers > 0 {
            setup.add_host(programs)?;
        }
        Ok(setup)
    }

    /// The process that runs the sessions.
    pub fn owner_pid(&self) -> u32 {
        self.hosts.first().map_or(self.server.pid(), Daemon::pid)
    }

    fn add_host(&mut self, programs: &Programs) -> Result<()> {
        let name = format!("host{}", self.hosts.len());
        let mut command = programs.turnwire(
            &self.rig,
            &["host", "--nats", &self.url, "--name", &name, "--capacity", "1000"],
        );
        command.env("TURNWIRE_DATA_DIR", self.rig.root().join(name));
        self.hosts.push(Daemon::start(command)?.0);
        Ok(())
    }

    /// The CPU seconds that the hosts, the server and NATS spend meanwhile.
    pub fn cost<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, [f64; 3])> {
        let total = |daemons: &[Daemon]| {
            daemons.iter().map(|daemon| cpu_seconds(daemon.pid())).sum::<Result<f64>>()
        };
        let read = || {
            anyhow::Ok([total(&self.hosts)?, cpu_seconds(self.server.pid())?, total(&self.nats)?])
        };
        let (before, outcome, after) = (read()?, work()?, read()?);
        Ok((outcome, std::array::from_fn(|part| after[part] - before[part])))
    }
}
