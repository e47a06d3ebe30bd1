//! The optional file of every frame, for debugging and for tests.

use std::{fs::File, io::Write, path::Path};

use crate::{Error, Result, plumbing::private_file};

pub struct Recorder(Option<File>);

impl Recorder {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let open = |path: &Path| {
            private_file().open(path).map_err(|error| {
                Error::invalid(format!("cannot record frames in {}: {error}", path.display()))
            })
        };
        path.map(open).transpose().map(Self)
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// One write a line, so that several connections and processes can share the file.
    pub fn record(&self, connection: &str, direction: char, frame: &[u8]) {
        if let Some(mut file) = self.0.as_ref()
            && let Err(error) = file.write_all(
                &[format!("{connection} {direction} ").as_bytes(), frame, b"\n"].concat(),
            )
        {
            tracing::warn!("a frame was not recorded: {error}");
        }
    }
}
