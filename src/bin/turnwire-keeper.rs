//! The keeper by itself, which takes less than half the memory that it does as part of `turnwire`.

use std::process::ExitCode;

fn main() -> ExitCode {
    match turnwire::run_keeper() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}
