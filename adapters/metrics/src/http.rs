//! As much HTTP as a scrape needs: one read-only page, one request on each connection.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

/// Connections served at once. Others wait in the listen queue.
const WORKERS: usize = 4;
/// The time that a client has to send its request, and again to take the answer.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_REQUEST_BYTES: usize = 16 * 1024;

/// Serves `page` at `/metrics` from threads that never end.
pub(crate) fn serve(
    listener: TcpListener,
    page: impl Fn() -> Result<String, String> + Send + Sync + 'static,
) -> io::Result<()> {
    let shared = Arc::new((listener, page));
    for _ in 0..WORKERS {
        let shared = Arc::clone(&shared);
        let (name, work) = ("metrics".into(), move || work(&shared.0, &shared.1));
        thread::Builder::new().name(name).spawn(work)?;
    }
    Ok(())
}

fn work(listener: &TcpListener, page: &dyn Fn() -> Result<String, String>) {
    loop {
        match listener.accept() {
            // A client that leaves or stalls has only itself to blame.
            Ok((mut stream, _)) => drop(answer(&mut stream, page)),
            // Out of descriptors, most likely. Asking again at once would spin.
            Err(_) => thread::sleep(Duration::from_millis(200)),
        }
    }
}

fn answer(stream: &mut TcpStream, page: &dyn Fn() -> Result<String, String>) -> io::Result<()> {
    let request = read_head(stream)?;
    let response = respond(&String::from_utf8_lossy(&request), page);
    let deadline = Instant::now() + PATIENCE;
    let mut rest = response.as_bytes();
    while !rest.is_empty() {
        stream.set_write_timeout(Some(time_left(deadline)?))?;
        rest = &rest[stream.write(rest)?..];
    }
    Ok(())
}

fn read_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + PATIENCE;
    let (mut head, mut piece) = (Vec::new(), [0; 2048]);
    let is_blank_line = |bytes: &[u8]| bytes == b"\n\r\n" || bytes.ends_with(b"\n\n");
    while !head.windows(3).any(is_blank_line) {
        stream.set_read_timeout(Some(time_left(deadline)?))?;
        let count = stream.read(&mut piece)?;
        if count == 0 || head.len() > MAX_REQUEST_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        head.extend(&piece[..count]);
    }
    Ok(head)
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.checked_duration_since(Instant::now());
    left.ok_or_else(|| io::ErrorKind::TimedOut.into())
}

fn respond(request: &str, page: &dyn Fn() -> Result<String, String>) -> String {
    let mut words = request.split_whitespace();
    let method = words.next().unwrap_or_default();
    let path = words.next().and_then(|target| target.split('?').next());
    let (status, body) = match (method, path) {
        ("GET" | "HEAD", Some("/metrics")) => match page() {
            Ok(page) => ("200 OK", page),
            Err(reason) => ("503 Service Unavailable", reason + "\n"),
        },
        ("GET" | "HEAD", _) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
        _ => ("405 Method Not Allowed", "This is read-only.\n".into()),
    };
    let length = body.len();
    let body = if method == "HEAD" { "" } else { &body };
    format!(
        "HTTP/1.1 {status}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\
         Content-Type: {CONTENT_TYPE}\r\nContent-Length: {length}\r\n\r\n{body}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status_of(request: &str, page: Result<&str, &str>) -> String {
        let page = || page.map(str::to_owned).map_err(str::to_owned);
        respond(request, &page)[9..12].to_owned()
    }

    #[test]
    fn only_reading_the_one_page_succeeds() {
        assert_eq!(status_of("GET /metrics?x=1 HTTP/1.1", Ok("")), "200");
        assert_eq!(status_of("GET /metrics HTTP/1.1", Err("busy")), "503");
        assert_eq!(status_of("GET / HTTP/1.1", Ok("")), "404");
        assert_eq!(status_of("POST /metrics HTTP/1.1", Ok("")), "405");
        assert_eq!(status_of("\r\n\r\n", Ok("")), "405");
    }

    #[test]
    fn a_silent_client_does_not_keep_another_from_its_page() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        serve(listener, || Ok("up 1\n".into())).unwrap();
        let _silent = TcpStream::connect(address).unwrap();

        let mut scraper = TcpStream::connect(address).unwrap();
        scraper.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
        let response = io::read_to_string(scraper).unwrap();
        assert!(response.ends_with("Length: 5\r\n\r\nup 1\n"), "{response}");
    }
}
