//! Nothing on the line makes the arbiter panic or hang, or store what it cannot boot from.
#![no_main]

use aliquot_fuzz::{Bench, Splices, busy_flash, requests, upload};
use aliquot_journal::{Fault, MockFlash};
use aliquot_wire::{Channel, Contents, MAX_FRAME, Purpose, Revision, encode_frame};
use arbitrary::{Arbitrary, Unstructured};

#[derive(Arbitrary, Debug)]
enum Step {
    /// Bytes as they are.
    Noise(Vec<u8>),
    /// A good frame around any body.
    Frame(u8, Vec<u8>),
    /// A good call around any request.
    Request(Vec<u8>),
    /// A well-formed request.
    Known(u8),
    /// The same, edited.
    Edited(u8, Splices),
    /// A whole upload, with some of its requests edited.
    Upload {
        restore: bool,
        edits: Vec<(u8, Splices)>,
    },
    Wait(u32),
    Reconnect,
    Reset,
    /// One of the next writes fails.
    FailWrite(u8),
}

/// A derived `Vec` ends at each element with even odds, and would seldom get far.
#[derive(Debug)]
struct Steps(Vec<Step>);

impl<'a> Arbitrary<'a> for Steps {
    fn arbitrary(input: &mut Unstructured<'a>) -> arbitrary::Result<Self> {
        let steps = (0..64).map_while(|_| (!input.is_empty()).then(|| input.arbitrary()));
        steps.collect::<Result<_, _>>().map(Self)
    }
}

const CHANNELS: [Channel; 4] = [Channel::Hello, Channel::Call, Channel::Report, Channel::Log];

libfuzzer_sys::fuzz_target!(|steps: Steps| {
    let mut bench = reset(busy_flash());
    for step in steps.0 {
        run(&mut bench, step);
    }
    reset(bench.flash().clone());
});

fn reset(flash: MockFlash) -> Bench {
    let mut bench = Bench::boot(flash);
    let contents = bench.connect();
    assert!(
        matches!(contents, Some(Contents::Ledger(_))),
        "{contents:?}"
    );
    bench
}

fn run(bench: &mut Bench, step: Step) {
    let known = |index: u8| requests()[usize::from(index) % requests().len()].clone();
    match step {
        Step::Noise(bytes) => bench.send(&bytes),
        Step::Frame(channel, body) => {
            let channel = CHANNELS[usize::from(channel) % CHANNELS.len()];
            bench.send(encode_frame(channel, &[&body], &mut [0; MAX_FRAME]).unwrap_or_default());
        }
        Step::Request(bytes) => _ = bench.call(&bytes),
        Step::Known(index) => _ = bench.call(&known(index)),
        Step::Edited(index, splices) => _ = bench.call(&splices.apply(known(index))),
        Step::Upload { restore, edits } => send_upload(bench, restore, &edits),
        Step::Wait(ms) => bench.wait(ms),
        Step::Reconnect => _ = bench.connect(),
        Step::Reset => *bench = reset(bench.flash().clone()),
        Step::FailWrite(after) => bench.flash().fail_after((after % 16).into(), Fault::Error),
    }
}

fn send_upload(bench: &mut Bench, restore: bool, edits: &[(u8, Splices)]) {
    let mut upload = upload(if restore {
        Bench::RESTORE
    } else {
        Purpose::Configure(Revision(3))
    });
    for (index, splices) in edits {
        let index = usize::from(*index) % upload.len();
        upload[index] = splices.apply(upload[index].clone());
    }
    if restore {
        bench.open();
    }
    for request in upload {
        bench.call(&request);
    }
    if restore {
        bench.connect();
    }
}
