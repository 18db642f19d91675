//! Unary gRPC over a Unix socket, which is all that a kubelet plugin needs.

use std::io::ErrorKind;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use super::http2::{self, Response};

/// The gRPC status of a call that fails as a whole.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    InvalidArgument = 3,
    Unimplemented = 12,
}

pub trait Service: Clone + Send + 'static {
    /// Answers an encoded request to the method at `path`.
    fn call(&self, path: &str, request: &[u8]) -> Result<Vec<u8>, Status>;
}

/// Serves each connection on a thread of its own. The kubelet keeps one or two.
pub fn serve(listener: &UnixListener, service: &impl Service) {
    for connection in listener.incoming() {
        match connection {
            Ok(socket) => {
                let service = service.clone();
                thread::spawn(move || converse(socket, &service));
            }
            Err(error) => {
                eprintln!("warning: cannot accept the kubelet's connection: {error}");
                thread::sleep(Duration::from_secs(1));
            }
        }
    }
}

fn converse(socket: UnixStream, service: &impl Service) {
    let end = http2::serve(socket, |path, body| {
        let reply = unframe(body).and_then(|request| service.call(path, request));
        let (body, status) = match reply {
            Ok(message) => (frame(&message), 0),
            Err(status) => (Vec::new(), status as u8),
        };
        Response {
            content_type: "application/grpc",
            body,
            trailer: ("grpc-status", status.to_string()),
        }
    });
    if let Err(error) = end
        && error.kind() == ErrorKind::InvalidData
    {
        eprintln!("warning: closed the kubelet's connection: {error}");
    }
}

/// A message follows a flag for compression, which is never on, and its length.
fn frame(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

fn unframe(body: &[u8]) -> Result<&[u8], Status> {
    let message = body.get(5..).filter(|message| frame(message) == body);
    message.ok_or(Status::InvalidArgument)
}
