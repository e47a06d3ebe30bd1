//! Codex on a real model: SmolLM2-135M-Instruct, served by llama.cpp. These run only under
//! `TURNWIRE_E2E=local`, which `scripts/test-local-model` sets.

use std::fs::{self, File};

use tokio::process::Child;

use crate::support::{Finished, Lab, Transcript, assert_has, eventually};

cases! {
    LOCAL_MODEL: [an_answer_is_streamed, a_new_process_resumes_with_the_earlier_turn, a_prompt_past_the_context_fails_plainly_and_is_rewound]
}

const CONTEXT_TOKENS: usize = 2048;
const QUESTION: &str = "What is the capital of France?";

/// A `llama-server` of the test's own, on loopback. A failed test kills it by dropping it.
struct LlamaServer(Child);

impl LlamaServer {
    /// Also makes it the provider `llama` in codex's configuration.
    async fn start(lab: &Lab) -> Self {
        let path = |name| std::env::var_os(name).expect("scripts/test-local-model names the files");
        let log_file = lab.outside("llama-server.log");
        let mut child = lab
            .command(path("TURNWIRE_E2E_LLAMA_SERVER"))
            .arg("--model")
            .arg(path("TURNWIRE_E2E_GGUF"))
            .args(["--host", "127.0.0.1", "--port", "0"])
            .args(["--ctx-size", &CONTEXT_TOKENS.to_string(), "--parallel", "1"])
            // The likeliest words and few of them, since a model this small can ramble.
            .args(["--temp", "0", "--n-predict", "32"])
            // Its threads spin, which starves the tests that run beside this one.
            .args(["--threads", "1"])
            .stderr(File::create(&log_file).unwrap())
            .spawn()
            .unwrap();
        let log = || fs::read_to_string(&log_file).unwrap();
        let url =
            || Some(log().split_once("listening on ")?.1.split_once([' ', '\n'])?.0.to_owned());
        eventually("llama-server listens", async || {
            assert_eq!(child.try_wait().unwrap(), None, "{}", log());
            url().is_some()
        })
        .await;

        // Codex's own instructions would not fit in the context.
        let instructions = "You are a helpful assistant. Answer briefly.\n";
        fs::write(lab.codex_home().join("short.md"), instructions).unwrap();
        let url = url().unwrap();
        lab.configure(&format!(
            r#"model_providers.llama = {{ name = "llama.cpp", base_url = "{url}/v1" }}
model_instructions_file = "short.md"
"#
        ))
        .unwrap();
        Self(child)
    }

    async fn stop(mut self) {
        self.0.kill().await.unwrap();
    }
}

async fn run_new_session(lab: &Lab, prompt: &str) -> Finished {
    let model = ["--model", "smollm2", "-c", "model_provider=llama"];
    lab.cli(&[&["run", "--json", "--posture", "converse", prompt], &model[..]].concat()).await
}

fn tokens(turn: &Transcript, field: &str) -> u64 {
    turn.one("usage")[field].as_u64().unwrap()
}

async fn an_answer_is_streamed(lab: &Lab) {
    let server = LlamaServer::start(lab).await;
    let turn = run_new_session(lab, QUESTION).await.exits(0).events();
    assert_has(turn.answer(), "Paris");
    let deltas = turn.each("text_delta", "text");
    assert!(deltas.len() >= 3, "{turn}");
    assert_eq!(deltas.concat(), turn.answer());
    server.stop().await;
}

async fn a_new_process_resumes_with_the_earlier_turn(lab: &Lab) {
    let server = LlamaServer::start(lab).await;
    let first = run_new_session(lab, QUESTION).await.exits(0).events();
    let session = first.session().to_string();
    let resume = ["run", "--json", "--resume", &session, "And of Italy?"];
    let second = lab.cli(&resume).await.exits(0).events();

    let (began, resumed) = (first.all("lifecycle")[0], second.all("lifecycle")[0]);
    assert_eq!(resumed["resumed"], true, "{second}");
    assert_eq!(resumed["handle"], began["handle"]);
    // The server's cache serves only a start that is the same token for token. So the second request
    // began with the whole of the first, and went on into its answer.
    assert!(
        tokens(&second, "cached_input_tokens") > tokens(&first, "input_tokens"),
        "{first}{second}"
    );
    server.stop().await;
}

async fn a_prompt_past_the_context_fails_plainly_and_is_rewound(lab: &Lab) {
    let server = LlamaServer::start(lab).await;
    let session = run_new_session(lab, QUESTION).await.exits(0).events().session().to_string();
    let flood = ["run", "--json", "--resume", &session, &"word ".repeat(CONTEXT_TOKENS)];
    let turn = lab.cli(&flood).await.exits(1).events();
    let result = turn.one("turn_result");
    assert_eq!(result["status"], "failed", "{turn}");
    assert_eq!(result["code"], "context_full", "{turn}");
    let sentence = result["error"].as_str().unwrap();
    assert_has(sentence, "exceeds the available context size");
    assert!(!sentence.contains('{'), "{sentence}");
    lab.rewind(&session, &["last"]).await.exits(0);
    assert_eq!(lab.go_on(&session, "And of Italy?").await.statuses(), ["completed"]);
    server.stop().await;
}
