//! Nothing that a client writes makes the daemon panic, hang, or answer with a line that is not
//! the API's.
//!
//! The real daemon runs in this process, on the built-in arbiter, in a home under `target/`. In the
//! input, `#` stands for the next lease id and `^` for the one after it.
#![no_main]

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{LazyLock, Mutex, mpsc};
use std::time::Duration;
use std::{env, fs, thread};

use aliquot_client::line::{Outgoing, parse_outgoing, parse_request};
use aliquot_client::{
    Acquire, Client, ConfigApply, DeviceState, GetStatus, Gpus, Hold, Home, Release, Request,
    Resume,
};
use aliquot_config::Settings;
use aliquot_daemon::{Options, Server};

/// A request may rightly wait for ever, so after this long the next input is tried.
const QUIET: Duration = Duration::from_millis(30);

static HOME: LazyLock<Home> = LazyLock::new(start);
static OPERATOR: LazyLock<Mutex<Client>> = LazyLock::new(|| Client::connect(&HOME).unwrap().into());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let next_lease = tidy(&mut OPERATOR.lock().unwrap());
    let bytes: Vec<u8> = (input.iter())
        .flat_map(|&byte| match byte {
            b'#' => next_lease.to_string().into_bytes(),
            b'^' => (next_lease + 1).to_string().into_bytes(),
            _ => vec![byte],
        })
        .collect();
    let lines: Vec<&[u8]> = bytes
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|line| stays_inside(line))
        .collect();

    let mut stream = HOME.with_socket(|path| UnixStream::connect(path)).unwrap();
    stream.set_read_timeout(Some(QUIET)).unwrap();
    // The daemon may close on a client that passes its limits.
    let _ = stream.write_all(&lines.concat());
    let expects_reply = |line: &&&[u8]| line.ends_with(b"\n") && !line.trim_ascii().is_empty();
    let mut unanswered = lines.iter().filter(expects_reply).count();
    let (mut reader, mut line) = (BufReader::new(stream), Vec::new());
    while unanswered > 0 && reader.read_until(b'\n', &mut line).is_ok() && line.pop() == Some(b'\n')
    {
        let outgoing = parse_outgoing(&line).expect("a line of the API");
        unanswered -= usize::from(matches!(outgoing, Outgoing::Reply { .. }));
        line.clear();
    }
});

/// Leaves out the valid requests that reach beyond this process: those that name processes, which
/// the daemon would signal, or ports, or real GPUs. It also leaves out `stop`.
fn stays_inside(line: &[u8]) -> bool {
    // The daemon trims a line in the same way.
    match parse_request(line.trim_ascii()).request {
        Ok(Request::Acquire(acquire)) => acquire.pid.is_none() && acquire.hold != Hold::Processes,
        Ok(Request::ConfigApply(apply)) => Settings::parse(&apply.text)
            .ok()
            .is_none_or(|file| !file.mps && !file.devices.is_empty()),
        Ok(request) => matches!(
            request,
            Request::Hello(_)
                | Request::Release(_)
                | Request::Renew(_)
                | Request::Attach(_)
                | Request::Wait(_)
                | Request::Why(_)
                | Request::Status(_)
                | Request::Events(_)
                | Request::Subscribe(_)
                | Request::ConfigDiff(_)
                | Request::ConfigShow(_)
                | Request::Entitle(_)
                | Request::Drain(_)
                | Request::Resume(_)
                | Request::BoardInfo(_)
                | Request::BoardRead(_)
        ),
        Err(_) => true,
    }
}

/// Checks what the last input left, undoes it, and gives the next lease id.
fn tidy(operator: &mut Client) -> u64 {
    let status = operator.call(GetStatus {}).expect("a status");
    assert!(status.arbiter.connected, "{:?}", status.arbiter);
    for device in &status.devices {
        let on_it = status
            .leases
            .iter()
            .filter(|lease| lease.devices.contains(&device.id));
        assert!(
            on_it.map(|lease| lease.gpu.0).sum::<u64>() <= Gpus::ONE.0,
            "{status:?}"
        );
        if device.state != DeviceState::Ready {
            let _ = operator.call(Resume {
                device: device.id.clone(),
            });
        }
    }
    for lease in &status.leases {
        operator
            .call(Release {
                done: true,
                ..Release::new(lease.lease)
            })
            .expect("a release");
    }
    // The closed connection's last requests may still be on their way, so these two may be refused.
    let text = aliquot_fuzz::CONFIGURATION.to_owned();
    let _ = operator.call(ConfigApply { text, file: None });
    let Ok(probe) = operator.call(Acquire {
        queue: Some("vision".into()),
        ..Acquire::default()
    }) else {
        return 1;
    };
    operator.call(Release::new(probe.lease)).expect("a release");
    probe.lease.0 + 1
}

fn start() -> Home {
    let home = Home::at(concat!(env!("CARGO_MANIFEST_DIR"), "/target/socket-home"));
    let _ = fs::remove_dir_all(home.path());
    let options = Options {
        home: home.clone(),
        board: Some("builtin".into()),
        metrics: None,
    };
    // The daemon leaves the working directory, and the fuzzer's paths are relative to it.
    let folder = env::current_dir().unwrap();
    let (started, has_started) = mpsc::channel();
    thread::spawn(move || {
        let server = Server::start(options).unwrap();
        started.send(()).unwrap();
        server.run().unwrap();
    });
    has_started.recv().unwrap();
    env::set_current_dir(folder).unwrap();
    home
}
