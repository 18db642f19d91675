//! Version 1 of the socket API, byte for byte.

use aliquot_client::line::{self, Outgoing};
use aliquot_client::*;

fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes);
    String::from_utf8(bytes).unwrap()
}

#[test]
fn requests_are_pinned() {
    let acquire = Acquire {
        gpu: Some("1/3".into()),
        hold: Hold::Deadline,
        ..Acquire::default()
    };
    let release = Release {
        done: true,
        exit_status: Some(3),
        ..Release::new(LeaseId(17))
    };
    let fixtures: [(Request, &str); 4] = [
        (
            acquire.into(),
            r#"{"v":1,"id":7,"op":"acquire","gpu":"1/3","hold":"deadline"}"#,
        ),
        (
            release.into(),
            r#"{"v":1,"id":7,"op":"release","lease":"17","done":true,"exit_status":3}"#,
        ),
        (GetStatus {}.into(), r#"{"v":1,"id":7,"op":"status"}"#),
        (ConfigShow {}.into(), r#"{"v":1,"id":7,"op":"config_show"}"#),
    ];
    for (request, text) in fixtures {
        assert_eq!(
            written(|out| line::write_request(out, Some(7), &request)),
            format!("{text}\n")
        );
        let incoming = line::parse_request(text.as_bytes());
        assert_eq!((incoming.id, incoming.request), (Some(7), Ok(request)));
    }
}

#[test]
fn replies_and_notices_are_pinned() {
    let refusal = Error::new(Code::NoRoom, "full");
    assert_eq!(
        written(|out| line::write_reply::<Done>(out, Some(7), Err(&refusal))),
        "{\"v\":1,\"id\":7,\"error\":{\"code\":\"no_room\",\"message\":\"full\"}}\n"
    );
    assert_eq!(
        written(|out| line::write_reply(out, None, Ok(&Done {}))),
        "{\"v\":1,\"ok\":{}}\n"
    );

    let notice = Notice::Granted(Lease {
        lease: LeaseId(17),
        state: LeaseState::Granted,
        queue: "vision".into(),
        devices: vec!["GPU-1a2b".into()],
        gpu: Gpus(12_012_000),
        gpu_mem_mib: 8192,
        count: 1,
        ..Lease::default()
    });
    let text = concat!(
        r#"{"v":1,"notice":"granted","lease":"17","state":"granted","queue":"vision","#,
        r#""devices":["GPU-1a2b"],"gpu":"1/3","gpu_mem_mib":8192,"count":1,"cpu_milli":0,"#,
        r#""mem_mib":0,"priority":0,"user":"","hold":"connection","age_ms":0,"grace_ms":0}"#,
        "\n"
    );
    assert_eq!(written(|out| line::write_notice(out, &notice)), text);
    assert_eq!(
        line::parse_outgoing(text.as_bytes()),
        Ok(Outgoing::Notice(notice))
    );
}

#[test]
fn what_a_later_daemon_adds_is_passed_over() {
    let parse = |text: &str| line::parse_outgoing(text.as_bytes()).unwrap();
    assert_eq!(
        parse(r#"{"v":1,"notice":"moved","to":3}"#),
        Outgoing::Notice(Notice::Other)
    );
    let result = Err(Error::new(Code::Other, "later"));
    let error = r#"{"v":1,"error":{"code":"new","message":"later","more":1}}"#;
    assert_eq!(parse(error), Outgoing::Reply { id: None, result });
}

#[test]
fn every_amount_survives_being_written_as_a_fraction() {
    for units in (0..40 * Gpus::ONE.0)
        .step_by(99_991)
        .chain([1, Gpus::ONE.0 / 353])
    {
        assert_eq!(Gpus(units).to_string().parse(), Ok(Gpus(units)));
    }
    assert_eq!(Gpus(Gpus::ONE.0 / 353).to_string(), "1/353");
}

#[test]
fn a_word_from_a_later_daemon_is_read_as_the_safest_one_known() {
    let status: Status = serde_json::from_str(
        r#"{"devices":[{"state":"shedding"}],"sensors":[{"state":"stalled"}],
            "leases":[{"state":"held","hold":"job","enforcement":"capped","ending":"shed"}]}"#,
    )
    .unwrap();
    let lease = &status.leases[0];
    assert_eq!(status.devices[0].state, DeviceState::Paused);
    assert_eq!(status.sensors[0].state, SensorState::Paused);
    assert_eq!(
        (lease.state, lease.hold),
        (LeaseState::Waiting, Hold::Manual)
    );
    assert_eq!(lease.enforcement, Some(Enforcement::Advisory));
    assert_eq!(lease.ending, Some(EndReason::Released));
    let event: Event = serde_json::from_str(r#"{"kind":"fan","reason":"shed"}"#).unwrap();
    assert_eq!((event.kind, event.reason), (EventKind::Other, lease.ending));
    // In a request it is more likely a typing mistake.
    assert!(
        line::parse_request(br#"{"op":"acquire","hold":"job"}"#)
            .request
            .is_err()
    );
}
