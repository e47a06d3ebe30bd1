//! What tests need besides an engine. `scripts/test` provides each, or names it as missing.

/// Each need, with parts of the names of the tests that have it.
const NEEDS: [(&str, &[&str]); 8] = [
    ("chromium", &["::browser::"]),
    ("firefox-esr", &["::the_page_works_in_firefox::"]),
    ("curl", &["::a_browser_login_can_be_dropped", "::the_curl_script_of_the_manual"]),
    ("go", &["::cheats::go::"]),
    ("openssl", &["-logged-in", "::hub::security::"]),
    ("build-tools", &["::cheats::", "::an_editable_install_elsewhere", "_with_bun_and_uv_too::"]),
    ("nats-server", &["::hub::", "::through_hub", "::a_host_hands_over_too::"]),
    ("last-release", &["::released::"]),
];

pub fn of(test: &str) -> impl Iterator<Item = &'static str> {
    let test = format!("::{test}");
    let has_it = move |(_, parts): &(_, &[&str])| parts.iter().any(|part| test.contains(part));
    NEEDS.into_iter().filter(has_it).map(|(need, _)| need)
}

/// A test that is renamed would otherwise lose its need unnoticed.
pub fn assert_each_part_names_one(tests: &[&str]) {
    for part in NEEDS.iter().flat_map(|(_, parts)| *parts) {
        assert!(tests.iter().any(|test| format!("::{test}").contains(part)), "no test has {part}");
    }
}
