//! The two things that `board flash` asks of a board that no daemon is using.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use aliquot_board::Port;
use aliquot_link::wire::{
    Call, Channel, Deframer, Frame, Hello, Identity, MAX_FRAME, MAX_MESSAGE, Pack, Rejection,
    Reply, Report, Request, Versions, decode,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Longer than the worst flash erase, during which a board is deaf.
const RESEND: Duration = Duration::from_millis(500);
const ATTEMPTS: u32 = 20;

/// Asks who is there. A board of any version answers.
pub fn identify(port: &mut Port) -> io::Result<Identity> {
    let (nonce, versions) = (fastrand::u32(..), Versions::OURS);
    let mut line = [0; MAX_FRAME];
    let hello = Hello { nonce, versions }.encode(&mut line);
    exchange(port, hello.or(Err(ErrorKind::InvalidInput))?, |frame| {
        let identity = frame.message::<Identity>()?;
        (frame.channel == Channel::Identity && identity.nonce == nonce).then_some(identity)
    })
}

/// Asks the board to restart into its bootloader, and gives its reason if it will not.
pub fn enter_bootloader(port: &mut Port, identity: &Identity) -> io::Result<Option<Rejection>> {
    let (mut request, mut line) = (Pack::<MAX_MESSAGE>::new(), [0; MAX_FRAME]);
    (request.push(&Request::Bootloader)).or(Err(ErrorKind::InvalidInput))?;
    let call = Call {
        session: identity.session,
        heard: 0,
        sequence: 1,
        // The arbiter takes the time only from a host that has joined.
        now: aliquot_core::Instant(0),
        request: request.bytes(),
    };
    exchange(
        port,
        call.encode(&mut line).or(Err(ErrorKind::InvalidInput))?,
        |frame| {
            let report = Report::decode(frame.body).filter(|_| frame.channel == Channel::Report)?;
            match decode(report.reply) {
                _ if report.session != identity.session => None,
                Ok(Reply::Rejected(rejection)) => Some(Some(rejection)),
                Ok(Reply::Done) => Some(None),
                _ => None,
            }
        },
    )
}

/// Sends `frame` until `accept` takes a frame as its answer.
fn exchange<T>(
    port: &mut Port,
    frame: &[u8],
    accept: impl Fn(Frame) -> Option<T>,
) -> io::Result<T> {
    let mut deframer = Deframer::new();
    let mut buffer = [0; 256];
    for _ in 0..ATTEMPTS {
        port.write_all(frame)?;
        let deadline = Instant::now() + RESEND;
        while let Some(count) = read_before(port, &mut buffer, deadline)? {
            let mut bytes = &buffer[..count];
            while !bytes.is_empty() {
                bytes = &bytes[deframer.push(bytes)..];
                if let Some(answer) = deframer.take().and_then(Result::ok).and_then(&accept) {
                    return Ok(answer);
                }
            }
        }
    }
    Err(io::Error::new(ErrorKind::TimedOut, "it does not answer"))
}

fn read_before(port: &mut Port, buffer: &mut [u8], deadline: Instant) -> io::Result<Option<usize>> {
    let Some(left) = deadline.checked_duration_since(Instant::now()) else {
        return Ok(None);
    };
    let timeout = Timespec::try_from(left).map_err(io::Error::other)?;
    poll(&mut [PollFd::new(port, PollFlags::IN)], Some(&timeout))?;
    match port.read(buffer) {
        Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "it has gone")),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Some(0)),
        other => other.map(Some),
    }
}
