//! `/metrics` for Prometheus.
//!
//! Each scrape asks the daemon for its status like any other client, from a thread of its own, so
//! a slow scraper delays no grant. What happens between scrapes is counted from the daemon's
//! events. The page names users, queues and devices, and never a command.
//!
//! This crate is internal to Aliquot, and its API may change in any release.

#![forbid(unsafe_code)]

mod history;
mod http;
mod page;
mod usage;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Instant;

use aliquot_client::{Client, Event, GetStatus, Home, Lease, Request};
use serde_json::Value;

use history::History;

/// A running metrics server. It lasts as long as the process.
#[derive(Debug)]
pub struct Metrics {
    address: SocketAddr,
    history: History,
}

impl Metrics {
    /// Serves the daemon of `home` at `address`: `HOST:PORT`, `:PORT` for every interface, or a
    /// bare `PORT` for this machine alone. The error says what to do about it.
    pub fn serve(address: &str, home: Home) -> io::Result<Self> {
        let listener = listen(address)?;
        let metrics = Self {
            address: listener.local_addr()?,
            history: History::default(),
        };
        let history = metrics.history.clone();
        http::serve(listener, move || {
            let request = Request::from(GetStatus {});
            let reply = Client::connect(&home).and_then(|mut it| it.call_untyped(&request, false));
            let reply: Value = reply.map_err(|error| error.message)?;
            let status =
                serde_json::from_value(reply.clone()).map_err(|error| error.to_string())?;
            Ok(page::render(&status, &reply, &history))
        })?;
        Ok(metrics)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Counts an event. Give it each one as it happens.
    pub fn record(&self, event: &Event) {
        self.history.record(event);
    }

    /// Counts the use of a lease that was granted before this daemon started.
    pub fn take_up(&self, lease: &Lease) {
        self.history.usage().begin(lease, Instant::now());
    }
}

fn listen(address: &str) -> io::Result<TcpListener> {
    let full = match address.split_once(':') {
        None => format!("127.0.0.1:{address}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(_) => address.to_owned(),
    };
    TcpListener::bind(full).map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied => "choose another port",
            _ => "give an address of this machine, such as 127.0.0.1:9464",
        };
        let message = format!("cannot serve metrics at {address:?}: {error}; {fix}");
        io::Error::new(error.kind(), message)
    })
}
