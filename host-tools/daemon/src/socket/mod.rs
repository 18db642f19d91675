//! The daemon's socket: who is connected, and the limits that keep one client from harming another.
//!
//! Nothing here blocks. Each connection has one request in progress at a time, so its requests take
//! effect in order, and the connections take turns. A request that waits for something slow, such as
//! the end of a job, is *parked* and lets the next one go.

mod connection;
mod file;
mod peer;

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::rc::Rc;

use aliquot_client::line::{self, Incoming};
use aliquot_client::{Code, Error, Home, Notice};
use mio::event::Event;
use mio::net::{UnixListener, UnixStream};
use mio::{Interest, Registry, Token};
use serde::Serialize;

use self::connection::{Connection, Input};
pub(crate) use self::file::SocketFile;
pub(crate) use self::peer::Peer;
use crate::limits;

/// A connection. Its number is its token in the event loop, and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClientId(usize);

/// A request that is owed a reply.
#[derive(Clone, Debug)]
pub(crate) struct Asker {
    pub client: ClientId,
    pub peer: Rc<Peer>,
    id: Option<u64>,
    serial: u64,
}

/// What a client's turn brought.
#[allow(clippy::large_enum_variant, reason = "one is alive at a time")]
pub(crate) enum Turn {
    Request(Asker, aliquot_client::Request),
    Closed(ClientId),
    Nothing,
}

pub(crate) struct Clients {
    listener: UnixListener,
    registry: Registry,
    connections: HashMap<ClientId, Connection>,
    per_user: HashMap<u32, usize>,
    most: usize,
    next_token: usize,
    /// Those that may have a request to take, or be due for closing.
    ready: VecDeque<ClientId>,
    /// Those with output that has not been tried yet.
    unflushed: Vec<ClientId>,
}

impl Clients {
    /// Listens in `home` under `token`. Connections take the tokens above it.
    pub fn listen(home: &Home, registry: &Registry, token: Token) -> io::Result<Self> {
        // The caller holds the home's lock, so a socket that is there was left by a dead daemon.
        let _ = fs::remove_file(home.socket());
        let mut listener = home.with_socket(|path| UnixListener::bind(path))?;
        // The home's own permissions decide who can reach it.
        fs::set_permissions(home.socket(), fs::Permissions::from_mode(0o666))?;
        registry.register(&mut listener, token, Interest::READABLE)?;
        Ok(Self {
            listener,
            registry: registry.try_clone()?,
            connections: HashMap::new(),
            per_user: HashMap::new(),
            most: limits::clients(),
            next_token: token.0 + 1,
            ready: VecDeque::new(),
            unflushed: Vec::new(),
        })
    }

    /// Takes some of the connections that are waiting, and says whether there may be more.
    pub fn accept(&mut self) -> bool {
        for _ in 0..64 {
            match self.listener.accept() {
                Ok((stream, _)) => drop(self.admit(stream)),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(_) => return false,
            }
        }
        true
    }

    fn admit(&mut self, mut stream: UnixStream) -> io::Result<()> {
        let peer = Peer::of(&stream)?;
        if let Err(refusal) = self.check_room(&peer) {
            let mut bytes = Vec::new();
            line::write_reply::<()>(&mut bytes, None, Err(&refusal));
            return stream.write_all(&bytes);
        }
        let client = ClientId(self.next_token);
        self.next_token += 1;
        self.registry
            .register(&mut stream, Token(client.0), Interest::READABLE)?;
        *self.per_user.entry(peer.uid).or_default() += 1;
        self.connections
            .insert(client, Connection::new(stream, peer));
        // A command writes its request straight after connecting, so it is likely there already.
        self.wake(client);
        Ok(())
    }

    fn check_room(&self, peer: &Peer) -> Result<(), Error> {
        let theirs = self.per_user.get(&peer.uid).copied().unwrap_or(0);
        let free = self.most.saturating_sub(self.connections.len());
        if free > 0 && (peer.is_superior() || limits::leaves_room(theirs, free)) {
            return Ok(());
        }
        let message = format!(
            "you have {theirs} connections to the daemon, and only {free} of its {} are left for \
             everyone; close some, or try again later",
            self.most
        );
        Err(Error::new(Code::Limit, message))
    }

    pub fn handle(&mut self, event: &Event) {
        let client = ClientId(event.token().0);
        let Some(connection) = self.connections.get_mut(&client) else {
            return;
        };
        connection.handle(event);
        if event.is_writable() {
            self.unflushed.push(client);
        }
        self.wake(client);
    }

    fn wake(&mut self, client: ClientId) {
        if let Some(connection) = self.connections.get_mut(&client)
            && !std::mem::replace(&mut connection.queued, true)
        {
            self.ready.push_back(client);
        }
    }

    /// How many clients are due a turn.
    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// Gives the next client its turn.
    pub fn next_turn(&mut self) -> Turn {
        let Some(client) = self.ready.pop_front() else {
            return Turn::Nothing;
        };
        let Some(connection) = self.connections.get_mut(&client) else {
            return Turn::Nothing;
        };
        connection.queued = false;
        let (input, is_large) = (connection.take_input(), connection.is_large());
        let turn = match input {
            Input::Line(serial, Incoming { id, request }) => {
                let asker = Asker {
                    client,
                    peer: connection.peer.clone(),
                    id,
                    serial,
                };
                match request {
                    Ok(request) => Turn::Request(asker, request),
                    Err(error) => {
                        self.fail(&asker, &error);
                        Turn::Nothing
                    }
                }
            }
            Input::More => {
                self.wake(client);
                Turn::Nothing
            }
            Input::Nothing => Turn::Nothing,
            Input::Closed => return self.close(client),
        };
        if is_large {
            self.shed_buffers();
        }
        turn
    }

    fn close(&mut self, client: ClientId) -> Turn {
        if let Some(mut connection) = self.connections.remove(&client) {
            connection.say_farewell();
            let uid = connection.peer.uid;
            match self.per_user.get_mut(&uid) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.per_user.remove(&uid)),
            }
        }
        Turn::Closed(client)
    }

    /// Keeps the buffers of all clients together within their limit, at the cost of the largest.
    fn shed_buffers(&mut self) {
        let total: usize = self.connections.values().map(Connection::buffered).sum();
        let largest = self
            .connections
            .iter_mut()
            .max_by_key(|(_, it)| it.buffered());
        if let Some((&client, connection)) = largest.filter(|_| total > limits::BUFFER_BYTES) {
            connection.expel("the daemon's buffers are full, and this client had the most in them");
            self.wake(client);
        }
    }

    pub fn is_open(&self, client: ClientId) -> bool {
        self.connections.contains_key(&client)
    }

    /// Lets the client's next request go ahead of this one's reply.
    pub fn park(&mut self, asker: &Asker) {
        if let Some(connection) = self.connections.get_mut(&asker.client) {
            connection.park(asker.serial);
            self.wake(asker.client);
        }
    }

    pub fn answer<T: Serialize>(&mut self, asker: &Asker, result: Result<&T, &Error>) {
        self.write(asker.client, |connection| {
            line::write_reply(&mut connection.output, asker.id, result);
            connection.finish(asker.serial);
        });
        if self
            .connections
            .get(&asker.client)
            .is_some_and(Connection::has_more)
        {
            self.wake(asker.client);
        }
    }

    pub fn reply<T: Serialize>(&mut self, asker: &Asker, reply: &T) {
        self.answer(asker, Ok(reply));
    }

    pub fn fail(&mut self, asker: &Asker, error: &Error) {
        self.answer::<()>(asker, Err(error));
    }

    pub fn notify(&mut self, client: ClientId, notice: &Notice) {
        self.write(client, |connection| {
            line::write_notice(&mut connection.output, notice)
        });
    }

    pub fn notify_all(&mut self, notice: &Notice) {
        for client in self.connections.keys().copied().collect::<Vec<_>>() {
            self.notify(client, notice);
        }
    }

    fn write(&mut self, client: ClientId, write: impl FnOnce(&mut Connection)) {
        let Some(connection) = self.connections.get_mut(&client) else {
            return;
        };
        if connection.output.is_empty() {
            self.unflushed.push(client);
        }
        write(connection);
        if !connection.check_output() {
            self.wake(client);
        } else if connection.is_large() {
            self.shed_buffers();
        }
    }

    /// Sends what the sockets will take.
    pub fn flush(&mut self) {
        while let Some(client) = self.unflushed.pop() {
            let Some(connection) = self.connections.get_mut(&client) else {
                continue;
            };
            connection.flush(&self.registry, Token(client.0));
            if connection.has_more() {
                self.wake(client);
            }
        }
    }
}
