//! One line for each target.

pub fn at_most(what: &str, measured: f64, target: f64, unit: &str) {
    let verdict = if measured <= target { "met" } else { "MISSED" };
    println!("- {what}: {measured:.2}{unit} (target {target}{unit}: {verdict})");
}
