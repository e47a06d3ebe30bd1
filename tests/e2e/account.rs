//! A few turns with the user's own codex, login and model. They run only under
//! `TURNWIRE_E2E=account`, and they cost tokens.

use turnwire::{Attachment, Config, Posture, Prompt, Service};

use crate::support::{Lab, Transcript, assert_has, samples, say};

cases! {
    ACCOUNT: [a_reply_is_streamed, a_codeword_survives_a_resume, the_model_sees_the_colour_of_an_image]
}

async fn service(lab: &Lab) -> Service {
    lab.open(Config::new(lab.root().join("data"))).await
}

async fn a_reply_is_streamed(lab: &Lab) {
    let session = service(lab).await.create(lab.spec().posture(Posture::Converse)).await.unwrap();
    let turn = Transcript::run(&session, "Count from 1 to 40, in digits, on one line.").await;
    assert_has(turn.answer(), "39");
    assert!(!turn.all("text_delta").is_empty());
}

async fn a_codeword_survives_a_resume(lab: &Lab) {
    let first = service(lab).await;
    let session = first.create(lab.spec().posture(Posture::Converse)).await.unwrap();
    say(&session, "Remember the codeword MARZIPAN. Answer OK.").await;
    first.shutdown().await;
    let session = service(lab).await.session(session.id()).await.unwrap();
    assert_has(say(&session, "What was the codeword?").await.to_lowercase(), "marzipan");
}

async fn the_model_sees_the_colour_of_an_image(lab: &Lab) {
    let session = service(lab).await.create(lab.spec().posture(Posture::Converse)).await.unwrap();
    let prompt = Prompt::text("What colour is this image? One word.")
        .attach(Attachment::new("square.png", samples::PNG));
    assert_has(say(&session, prompt).await.to_lowercase(), "green");
}
