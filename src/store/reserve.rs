//! A file that holds a little of the disk back, so that `forget` has room to begin when the rest is full.

use std::{fs, io::Write, path::Path};

use super::files::private_file;

const FILE_NAME: &str = "reserve";
const BYTES: u64 = 1 << 20;

/// Does nothing if the disk has no room for all of it.
pub fn keep(data_folder: &Path) {
    let fill = || {
        let mut file = private_file().open(data_folder.join(FILE_NAME))?;
        let missing = BYTES.saturating_sub(file.metadata()?.len());
        file.write_all(&vec![0; missing as usize])
    };
    if fill().is_err() {
        release(data_folder);
    }
}

pub fn release(data_folder: &Path) {
    let _ = fs::remove_file(data_folder.join(FILE_NAME));
}
