//! Runs the `turnwire` program on a terminal, and reads the screen as a person would.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Child,
};

use super::{Lab, PATIENCE, cli::TURNWIRE, in_time};

const SIZE: (u16, u16) = (200, 120);

pub struct Tty {
    pty: pty_process::Pty,
    child: Child,
    screen: vt100::Parser,
    /// All that was written, escape codes included.
    pub raw: String,
}

impl Tty {
    pub fn spawn(lab: &Lab, arguments: &[&str]) -> Self {
        let (pty, device) = pty_process::open().unwrap();
        pty.resize(pty_process::Size::new(SIZE.0, SIZE.1)).unwrap();
        let command = pty_process::Command::new(TURNWIRE)
            .args(arguments)
            .env_clear()
            .envs(lab.environment())
            .env("TERM", "xterm");
        let child = command.current_dir(lab.workspace()).kill_on_drop(true).spawn(device).unwrap();
        Self { pty, child, screen: vt100::Parser::new(SIZE.0, SIZE.1, 0), raw: String::new() }
    }

    pub fn resize(&mut self, columns: u16) {
        self.pty.resize(pty_process::Size::new(SIZE.0, columns)).unwrap();
        self.screen.screen_mut().set_size(SIZE.0, columns);
    }

    pub fn screen(&self) -> String {
        self.screen.screen().contents()
    }

    pub async fn shows(&mut self, text: &str) {
        self.shows_times(text, 1).await;
    }

    pub async fn shows_times(&mut self, text: &str, times: usize) {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        while self.screen().matches(text).count() < times {
            let has_more = tokio::time::timeout_at(deadline, self.read()).await.unwrap_or(false);
            assert!(has_more, "expected {text:?} on the screen:\n{}", self.screen());
        }
    }

    /// The line editor turns bracketed paste off at the end of each line, and is done when it has begun the next.
    pub async fn has_read_lines(&mut self, count: usize) {
        while self.raw.matches("\x1b[?2004l\r\n").count() < count {
            assert!(in_time("a line to be read", self.read()).await, "{}", self.screen());
        }
    }

    pub async fn press(&mut self, keys: &str) {
        self.pty.write_all(keys.as_bytes()).await.unwrap();
    }

    pub async fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\r")).await;
    }

    pub async fn exits(&mut self, code: i32) {
        while in_time("the terminal to close", self.read()).await {}
        assert_eq!(self.child.wait().await.unwrap().code(), Some(code), "{}", self.screen());
    }

    pub async fn hang_up(mut self) {
        drop(self.pty);
        in_time("the program to exit", self.child.wait()).await.unwrap();
    }

    async fn read(&mut self) -> bool {
        let mut buffer = [0; 8192];
        let count = self.pty.read(&mut buffer).await.unwrap_or(0);
        self.screen.process(&buffer[..count]);
        self.raw += &String::from_utf8_lossy(&buffer[..count]);
        count > 0
    }
}
