//! As much of an HTTP/2 server (RFC 9113) as unary gRPC needs: one request at a time, each with a
//! short body.
//!
//! The `h2` crate cannot serve here. The kubelet sends the socket's path, percent-encoded, as
//! `:authority`, and `h2` resets every such request.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

// Frame types.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

// Frame flags.
const ACK: u8 = 0x01;
const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

const SETTINGS_INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];

// The protocol's defaults, which this server never changes.
const MAX_FRAME_BYTES: usize = 16_384;
const WINDOW_BYTES: i64 = 65_535;

const MAX_REQUEST_BYTES: usize = 4 << 20;

/// A response with status 200. Field names and values are under 127 bytes.
pub struct Response {
    pub content_type: &'static str,
    pub body: Vec<u8>,
    pub trailer: (&'static str, String),
}

/// Answers each request with `respond(path, body)`, until the client leaves or breaks the protocol.
pub fn serve(
    socket: impl Read + Write,
    mut respond: impl FnMut(&str, &[u8]) -> Response,
) -> io::Result<()> {
    let mut connection = Connection {
        socket,
        decoder: loona_hpack::Decoder::new(),
        streams: BTreeMap::new(),
        window: WINDOW_BYTES,
        initial_window: WINDOW_BYTES,
    };
    connection.greet()?;
    loop {
        let frame = connection.read_frame()?;
        let id = frame.stream;
        let is_last = matches!(frame.kind, DATA | HEADERS) && frame.flags & END_STREAM != 0;
        connection.receive(frame)?;
        if is_last && let Some(stream) = connection.streams.get_mut(&id) {
            let response = respond(&stream.path, &stream.body);
            let mut head = field(":status", "200");
            head.extend(field("content-type", response.content_type));
            stream.unsent = Some(response);
            write_frame(&mut connection.socket, HEADERS, END_HEADERS, id, &head)?;
        }
        connection.send_what_fits()?;
    }
}

struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: Vec<u8>,
}

#[derive(Default)]
struct Stream {
    path: String,
    body: Vec<u8>,
    /// How far its send window is from the initial one, which the client may change at any time.
    credit: i64,
    unsent: Option<Response>,
}

struct Connection<S> {
    socket: S,
    decoder: loona_hpack::Decoder<'static>,
    streams: BTreeMap<u32, Stream>,
    window: i64,
    initial_window: i64,
}

impl<S: Read + Write> Connection<S> {
    fn greet(&mut self) -> io::Result<()> {
        let mut preface = [0; PREFACE.len()];
        self.socket.read_exact(&mut preface)?;
        if preface != *PREFACE {
            return Err(malformed("preface"));
        }
        write_frame(&mut self.socket, SETTINGS, 0, 0, &[])
    }

    fn read_frame(&mut self) -> io::Result<Frame> {
        let mut head = [0; 9];
        self.socket.read_exact(&mut head)?;
        let [a, b, c, kind, flags, stream @ ..] = head;
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(malformed("frame length"));
        }
        let mut payload = vec![0; length];
        self.socket.read_exact(&mut payload)?;
        Ok(Frame {
            kind,
            flags,
            stream: number(&stream)?,
            payload,
        })
    }

    fn receive(&mut self, frame: Frame) -> io::Result<()> {
        let is_question = frame.flags & ACK == 0;
        match frame.kind {
            HEADERS => self.receive_headers(frame)?,
            DATA => self.receive_data(&frame)?,
            RST_STREAM => drop(self.streams.remove(&frame.stream)),
            PING if is_question => write_frame(&mut self.socket, PING, ACK, 0, &frame.payload)?,
            SETTINGS if is_question => {
                for setting in frame.payload.chunks_exact(6) {
                    if let Some(size) = setting.strip_prefix(&SETTINGS_INITIAL_WINDOW_SIZE) {
                        self.initial_window = number(size)?.into();
                    }
                }
                write_frame(&mut self.socket, SETTINGS, ACK, 0, &[])?;
            }
            WINDOW_UPDATE => {
                let more = i64::from(number(&frame.payload)?);
                match self.streams.get_mut(&frame.stream) {
                    Some(stream) => stream.credit += more,
                    None if frame.stream == 0 => self.window += more,
                    None => {}
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn receive_headers(&mut self, mut frame: Frame) -> io::Result<()> {
        let (id, mut block) = (frame.stream, frame.content()?.to_vec());
        while frame.flags & END_HEADERS == 0 {
            frame = self.read_frame()?;
            if frame.kind != CONTINUATION || block.len() > MAX_REQUEST_BYTES {
                return Err(malformed("header block"));
            }
            block.extend(&frame.payload);
        }
        let fields = self.decoder.decode(&block);
        let fields = fields.map_err(|_| malformed("header block"))?;
        if let Some((_, path)) = fields.iter().find(|(name, _)| name == b":path") {
            self.streams.entry(id).or_default().path = String::from_utf8_lossy(path).into();
        }
        Ok(())
    }

    fn receive_data(&mut self, frame: &Frame) -> io::Result<()> {
        if let Some(stream) = self.streams.get_mut(&frame.stream) {
            stream.body.extend(frame.content()?);
            if stream.body.len() > MAX_REQUEST_BYTES {
                return Err(malformed("request length"));
            }
        }
        if !frame.payload.is_empty() {
            let used = (frame.payload.len() as u32).to_be_bytes();
            for id in [0, frame.stream] {
                write_frame(&mut self.socket, WINDOW_UPDATE, 0, id, &used)?;
            }
        }
        Ok(())
    }

    /// Sends as much of each response as the client has room for.
    fn send_what_fits(&mut self) -> io::Result<()> {
        let mut finished = Vec::new();
        for (&id, stream) in &mut self.streams {
            let Some(Response { body, trailer, .. }) = &mut stream.unsent else {
                continue;
            };
            let room = self.window.min(self.initial_window + stream.credit);
            let count = body.len().min(room.try_into().unwrap_or(0));
            for piece in body.drain(..count).as_slice().chunks(MAX_FRAME_BYTES) {
                write_frame(&mut self.socket, DATA, 0, id, piece)?;
            }
            self.window -= count as i64;
            stream.credit -= count as i64;
            if body.is_empty() {
                let trailer = field(trailer.0, &trailer.1);
                write_frame(
                    &mut self.socket,
                    HEADERS,
                    END_HEADERS | END_STREAM,
                    id,
                    &trailer,
                )?;
                finished.push(id);
            }
        }
        self.streams.retain(|id, _| !finished.contains(id));
        Ok(())
    }
}

impl Frame {
    /// The payload of DATA or HEADERS, without padding and priority.
    fn content(&self) -> io::Result<&[u8]> {
        let padded = self.flags & PADDED != 0;
        let has_priority = self.kind == HEADERS && self.flags & PRIORITY != 0;
        let start = usize::from(padded) + 5 * usize::from(has_priority);
        let padding = self
            .payload
            .first()
            .filter(|_| padded)
            .copied()
            .unwrap_or(0);
        let end = self.payload.len().checked_sub(padding.into());
        let content = end.and_then(|end| self.payload.get(start..end));
        content.ok_or_else(|| malformed("padding"))
    }
}

fn write_frame(
    out: &mut impl Write,
    kind: u8,
    flags: u8,
    id: u32,
    payload: &[u8],
) -> io::Result<()> {
    let length = (payload.len() as u32).to_be_bytes();
    out.write_all(&[&length[1..], &[kind, flags], &id.to_be_bytes(), payload].concat())
}

/// A header field as a literal, which needs none of HPACK's tables.
fn field(name: &str, value: &str) -> Vec<u8> {
    let lengths = [name.len() as u8, value.len() as u8];
    [
        &[0, lengths[0]],
        name.as_bytes(),
        &[lengths[1]],
        value.as_bytes(),
    ]
    .concat()
}

/// Stream ids and window sizes are 31 bits in four bytes.
fn number(bytes: &[u8]) -> io::Result<u32> {
    let bytes = bytes.try_into().map_err(|_| malformed("number"))?;
    Ok(u32::from_be_bytes(bytes) & 0x7fff_ffff)
}

fn malformed(part: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("bad HTTP/2 {part}"))
}

#[cfg(test)]
mod tests {
    use std::net::Shutdown;
    use std::os::unix::net::UnixStream;

    use super::*;

    type Sent = (u8, u8, u32, Vec<u8>);

    /// What a server that echoes the path and the body sends for `frames`, and how it ends.
    fn dialogue(frames: &[(u8, u8, u32, &[u8])]) -> (Vec<Sent>, io::ErrorKind) {
        let (mut client, server) = UnixStream::pair().unwrap();
        client.write_all(PREFACE).unwrap();
        for &(kind, flags, id, payload) in frames {
            write_frame(&mut client, kind, flags, id, payload).unwrap();
        }
        client.shutdown(Shutdown::Write).unwrap();
        let end = serve(server, |path, body| Response {
            content_type: "text/plain",
            body: [path.as_bytes(), body].concat(),
            trailer: ("done", "1".into()),
        });

        let mut bytes = Vec::new();
        let _ = client.read_to_end(&mut bytes);
        let (mut sent, mut rest) = (Vec::new(), &bytes[..]);
        while let [0, 0, length, kind, flags, 0, 0, 0, id, more @ ..] = rest {
            let (payload, more) = more.split_at(usize::from(*length));
            sent.push((*kind, *flags, u32::from(*id), payload.to_vec()));
            rest = more;
        }
        (sent, end.unwrap_err().kind())
    }

    fn data(sent: &[Sent]) -> Vec<&[u8]> {
        let data = sent.iter().filter(|frame| frame.0 == DATA);
        data.map(|frame| &frame.3[..]).collect()
    }

    #[test]
    fn a_padded_request_in_pieces_is_answered_whatever_its_authority() {
        let head = [field(":authority", "%2Fvar%2Flib"), field(":path", "/a")].concat();
        let (sent, end) = dialogue(&[
            (HEADERS, 0, 1, &head[..7]),
            (CONTINUATION, END_HEADERS, 1, &head[7..]),
            (PING, 0, 0, b"12345678"),
            (DATA, PADDED | END_STREAM, 1, b"\x02xy\0\0"),
        ]);
        assert_eq!(
            (data(&sent), end),
            (vec![&b"/axy"[..]], io::ErrorKind::UnexpectedEof)
        );
        assert!(sent.contains(&(PING, ACK, 0, b"12345678".to_vec())));
        let trailer = (HEADERS, END_HEADERS | END_STREAM, 1, field("done", "1"));
        assert_eq!(sent.last(), Some(&trailer));
    }

    #[test]
    fn a_response_waits_for_the_clients_window_and_a_reset_ends_it() {
        let head = field(":path", "/abcdef");
        let (sent, _) = dialogue(&[
            (SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 3]),
            (HEADERS, END_HEADERS | END_STREAM, 1, &head),
            (WINDOW_UPDATE, 0, 1, &[0, 0, 0, 2]),
            (RST_STREAM, 0, 1, &[0, 0, 0, 8]),
            (WINDOW_UPDATE, 0, 1, &[0, 0, 0, 9]),
        ]);
        assert_eq!(data(&sent), [&b"/ab"[..], b"cd"]);
    }

    #[test]
    fn malformed_frames_end_the_connection() {
        for frame in [
            (HEADERS, PADDED | END_HEADERS, 1, &b"\x09x"[..]),
            (HEADERS, END_HEADERS, 1, b"\xff"),
            (WINDOW_UPDATE, 0, 0, b"x"),
        ] {
            assert_eq!(dialogue(&[frame]).1, io::ErrorKind::InvalidData);
        }
    }
}
