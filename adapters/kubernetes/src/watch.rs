//! Threads that wake the driver when something has changed. They never say what: the driver reads
//! the state afresh, so a change that they miss only costs time.

use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use aliquot_client::{Client, Error, Home, Notice, Subscribe};

use crate::cluster::Cluster;
use crate::daemon::claim_of;
use crate::driver::Message;

const DAEMON_RETRY: Duration = Duration::from_secs(1);
const API_SERVER_RETRY: Duration = Duration::from_secs(5);

pub fn daemon(home: Home, inbox: Sender<Message>) {
    thread::spawn(move || {
        loop {
            // The driver's own calls report a daemon that is away.
            let _ = follow_events(&home, &inbox);
            thread::sleep(DAEMON_RETRY);
        }
    });
}

pub fn slices(cluster: Cluster, inbox: Sender<Message>) {
    thread::spawn(move || {
        loop {
            let wake = || drop(inbox.send(Message::SlicesChanged));
            if let Err(error) = cluster.watch_slices(wake) {
                eprintln!("cannot watch ResourceSlices: {error:#}");
            }
            thread::sleep(API_SERVER_RETRY);
            wake();
        }
    });
}

fn follow_events(home: &Home, inbox: &Sender<Message>) -> Result<(), Error> {
    let mut client = Client::connect(home)?;
    client.call(Subscribe {
        events: true,
        ..Subscribe::default()
    })?;
    let _ = inbox.send(Message::DaemonChanged);
    loop {
        // Local jobs may come and go by the thousand, and are no concern of the driver.
        if let Some(Notice::Event(event)) = client.next_notice(None)?
            && event
                .lease
                .as_ref()
                .is_none_or(|lease| claim_of(lease).is_some())
        {
            let _ = inbox.send(Message::DaemonChanged);
        }
    }
}
