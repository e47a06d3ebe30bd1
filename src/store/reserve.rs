//! A file that holds a little of the disk back, so that `forget` has room to begin when the rest is full.

use std::{io::Write, path::Path};

use crate::plumbing::private_file;

const FILE_NAME: &str = "reserve";
pub const BYTES: u64 = 1 << 20;

/// Holds as much of the reserve as the disk has room for.
pub fn keep(data_folder: &Path) {
    let _ = private_file().open(data_folder.join(FILE_NAME)).and_then(|mut file| {
        let missing = BYTES.saturating_sub(file.metadata()?.len());
        file.write_all(&vec![0; missing as usize])
    });
}

pub fn release(data_folder: &Path, bytes: u64) {
    // Windows cannot shorten a file that is open for appending.
    let file = std::fs::File::options().write(true).open(data_folder.join(FILE_NAME));
    let _ = file.and_then(|file| file.set_len(file.metadata()?.len().saturating_sub(bytes)));
}
