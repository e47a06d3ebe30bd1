//! NATS servers of a test's own, on loopback.

use std::{
    cell::RefCell,
    fs::{self, File},
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command},
    sync::atomic::{AtomicU16, Ordering},
};

use super::{Lab, eventually};

pub struct NatsServer {
    pub port: u16,
    folder: PathBuf,
    child: RefCell<Option<Child>>,
}

impl NatsServer {
    /// `config` is added to its configuration.
    pub async fn start(lab: &Lab, name: &str, config: &str) -> Self {
        let (port, folder) = (lasting_port(), lab.outside(name));
        fs::create_dir(&folder).unwrap();
        let own = format!(
            "server_name: {name}\nlisten: 127.0.0.1:{port}\njetstream {{ store_dir: \"{}\" }}\n",
            folder.display()
        );
        fs::write(folder.join("config"), own + config).unwrap();
        let server = Self { port, folder, child: RefCell::default() };
        server.restart().await;
        server
    }

    pub async fn cluster(lab: &Lab) -> Vec<Self> {
        let addresses = [(); 3].map(|()| format!("127.0.0.1:{}", lasting_port()));
        let routes = addresses.each_ref().map(|address| format!("\"nats://{address}\"")).join(", ");
        let mut servers = Vec::new();
        for (index, address) in addresses.iter().enumerate() {
            let config = format!("cluster {{ name: test, listen: {address}, routes: [{routes}] }}");
            servers.push(Self::start(lab, &format!("nats{index}"), &config).await);
        }
        servers
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub async fn restart(&self) {
        let program =
            std::env::var_os("TURNWIRE_E2E_NATS").expect("scripts/test names the nats-server");
        let starts = || self.log().matches("Server is ready").count();
        let before = starts();
        let log = File::options().create(true).append(true).open(self.folder.join("log")).unwrap();
        let child = Command::new(program)
            .env_clear()
            .arg("-c")
            .arg(self.folder.join("config"))
            .stderr(log)
            .spawn();
        assert!(self.child.replace(Some(child.unwrap())).is_none());
        eventually("NATS is ready", async || {
            let exit = self.child.borrow_mut().as_mut().unwrap().try_wait().unwrap();
            assert_eq!(exit, None, "{}", self.log());
            starts() > before
        })
        .await;
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    pub fn kill(&self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }

    pub fn data(&self) -> PathBuf {
        self.folder.join("jetstream")
    }

    pub async fn jetstream(&self) -> async_nats::jetstream::Context {
        async_nats::jetstream::new(async_nats::connect(self.url()).await.unwrap())
    }
}

impl Drop for NatsServer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// One below the ports that the system hands out, so that it is still free after a restart.
fn lasting_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = (std::process::id() % 50) as u16 * 200;
    loop {
        let port = 20_000 + (first + TAKEN.fetch_add(1, Ordering::SeqCst)) % 10_000;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}
