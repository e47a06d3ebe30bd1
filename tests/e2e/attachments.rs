//! Attachments and prompts as people really save them, judged by what the model gets.

use std::fs;

use turnwire::{Attachment, ErrorKind, Posture, Prompt};

use crate::support::{
    Lab, Transcript, assert_has,
    samples::{PDF, PNG, WAV, utf16},
    say,
};

cases! {
    CODEX: [
        an_image_reaches_the_model_with_a_pdf_beside_it,
        a_bad_image_is_left_out_and_spoils_nothing,
        audio_goes_in_codexs_shape,
        text_is_the_same_however_it_was_saved,
    ]
    OLDEST: [audio_is_stripped_for_a_codex_that_rejects_it]
    STAND_IN: [a_prompt_with_nothing_left_or_too_much_is_refused]
}

fn with(text: &str, files: &[(&str, &[u8])]) -> Prompt {
    files.iter().fold(Prompt::text(text), |prompt, (name, bytes)| {
        prompt.attach(Attachment::new(*name, *bytes))
    })
}

async fn an_image_reaches_the_model_with_a_pdf_beside_it(lab: &Lab) {
    // The names say nothing true.
    fs::write(lab.inside("My Photo.JPG"), PNG).unwrap();
    fs::write(lab.inside("Résumé 2.txt"), PDF).unwrap();
    let turn = lab
        .cli(&["run", "--json", "look", "--attach", "My Photo.JPG", "--attach", "Résumé 2.txt"])
        .await
        .exits(0)
        .events();
    assert_eq!(
        turn.one("input")["attachments"][0],
        serde_json::json!({"name": "My Photo.JPG", "media_type": "image/png", "size": PNG.len()})
    );
    assert_eq!(
        turn.notice("attachment_dropped"),
        "Résumé 2.txt was left out: codex cannot carry application/pdf"
    );

    let request = lab.model().requests().pop().unwrap();
    assert!(
        matches!(&request.media()[..], [url] if url.starts_with("data:image/png;base64,iVBOR"))
    );
    assert_eq!(
        lab.history(),
        ["look\n[The user attached \"Résumé 2.txt\", but it could not be delivered to you.]"]
    );
}

async fn a_bad_image_is_left_out_and_spoils_nothing(lab: &Lab) {
    let session = lab.session(Posture::ReadLocal).await;
    let bad = [
        ("junk.png", &b"\x00\x93junk"[..]),
        ("words.PNG", b"not an image"),
        ("cut.png", &PNG[..60]),
        ("empty.png", b""),
    ];
    let turn = Transcript::run(&session, with("say: hi", &bad)).await;
    assert_eq!(
        (
            turn.answer(),
            turn.each("notice", "code")
                .iter()
                .filter(|code| **code == "attachment_dropped")
                .count()
        ),
        ("hi", 4)
    );
    bad.iter().for_each(|(name, _)| assert_has(&lab.history()[0], name));
    say(&session, with("", &[("good", PNG)])).await;
    assert_eq!(lab.model().requests().pop().unwrap().media().len(), 1);
}

async fn audio_goes_in_codexs_shape(lab: &Lab) {
    say(&lab.session(Posture::ReadLocal).await, with("listen", &[("clip.wav", WAV)])).await;
    let part = &lab.sent("turn/start")[0]["input"][1];
    assert_eq!(part["type"], "audio");
    assert_has(&part["url"], "data:audio/wav;base64,UklGR");
}

async fn audio_is_stripped_for_a_codex_that_rejects_it(lab: &Lab) {
    let session = lab.session(Posture::Converse).await;
    let turn = Transcript::run(&session, with("say: hi", &[("clip.wav", WAV)])).await;
    assert_eq!(
        (turn.answer(), turn.notice("attachment_dropped")),
        ("hi", "clip.wav was left out: codex 0.144.0 cannot carry audio/wav")
    );
    assert_has(&lab.history()[0], "clip.wav");
    let alone = Transcript::run(&session, with("", &[("clip.wav", WAV)])).await;
    assert_has(&alone.one("turn_result")["error"], "nothing is left");
    assert_eq!(lab.model().requests().len(), 1);
}

async fn text_is_the_same_however_it_was_saved(lab: &Lab) {
    let clean = "BM: नमस्ते 世界\u{2028}שלום\nsecond line\n";
    let crlf = clean.replace('\n', "\r\n");
    let expected =
        format!("{}\nThe user attached the file \"Мои Notes.TXT\":\n\n{clean}", clean.trim_end());
    for saved in [clean.into(), format!("\u{feff}{crlf}").into_bytes(), utf16(&crlf)] {
        fs::write(lab.inside("Мои Notes.TXT"), &saved).unwrap();
        lab.cli_with_stdin(&["run", "-", "--attach", "Мои Notes.TXT"], &saved).await.exits(0);
        assert_eq!(lab.history(), [expected.as_str()]);
    }
    assert_has(
        lab.cli_with_stdin(&["run", "-"], b"caf\xe9").await.exits(2).stderr,
        "not text in UTF-8",
    );
}

async fn a_prompt_with_nothing_left_or_too_much_is_refused(lab: &Lab) {
    let limits = [
        ("attachment_bytes", "1000"),
        ("prompt_attachment_bytes", "1500"),
        ("prompt_chars", "500"),
    ];
    let session = lab.service_with(&limits).await.create(lab.spec()).await.unwrap();
    for (prompt, kind, cause) in [
        (
            with(" ", &[("a.pdf", PDF)]),
            ErrorKind::InvalidInput,
            "nothing is left of the prompt: a.pdf",
        ),
        (with("", &[("latin.txt", b"caf\xe9")]), ErrorKind::InvalidInput, "UTF-8"),
        (with("x", &[("a", &[0; 1001])]), ErrorKind::LimitExceeded, "attachment_bytes is 1000"),
        (
            with("x", &[("a", &[0; 800]), ("b", &[0; 800])]),
            ErrorKind::LimitExceeded,
            "prompt_attachment_bytes is 1500",
        ),
        (with("x", &[("a.txt", &[b'a'; 600])]), ErrorKind::LimitExceeded, "prompt_chars is 500"),
    ] {
        let error = session.send(prompt).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_has(error, cause);
    }
    assert_eq!(session.info().await.unwrap().last_seq, 0);
    assert_has(
        lab.cli(&["run", "x", "--attach", "/dev/zero"]).await.exits(2).stderr,
        "attachment_bytes",
    );
}
