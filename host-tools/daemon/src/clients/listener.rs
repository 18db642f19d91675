//! Who is connected, and the limits that keep one client from harming another.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;

use aliquot_client::{Code, Error, Home, Notice, line};
use aliquot_logic::caller::{Asker, ClientId, Peer, leaves_room};
use foldhash::HashMap;
use mio::event::Event;
use mio::net::{UnixListener, UnixStream};
use mio::{Interest, Registry, Token};
use serde::Serialize;

use super::connection::{Connection, Input};
use super::peer;
use super::request::{Incoming, Message};
use crate::limits::{self, PASSING_CLIENTS};
use crate::users::Users;

/// How many turns a connection waits for room before it is refused.
const PATIENT_TURNS: u32 = 8;

/// Whether connections are waiting to be accepted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Backlog {
    Empty,
    More,
    /// One is, and there is no descriptor for it. No event will say when there is.
    Stuck,
}

/// What a client's turn brought.
#[allow(clippy::large_enum_variant, reason = "one is alive at a time")]
pub(crate) enum Turn {
    Request(Asker, Message),
    Closed(ClientId),
    Nothing,
}

pub(crate) struct Clients {
    listener: UnixListener,
    registry: Registry,
    connections: HashMap<ClientId, Connection>,
    per_user: HashMap<u32, usize>,
    users: Users,
    most: usize,
    residents: usize,
    /// For how many turns new connections have been left waiting, since there was no room.
    turns_full: u32,
    next_token: usize,
    /// Those that may have a request to take, or be due for closing.
    ready: VecDeque<ClientId>,
    /// Those with output that has not been tried yet.
    unflushed: Vec<ClientId>,
}

impl Clients {
    /// Listens in `home` under `token`, for `most` connections. Each has its id for its token.
    pub fn listen(home: &Home, registry: &Registry, token: Token, most: usize) -> io::Result<Self> {
        // The caller holds the home's lock, so a socket that is there was left by a dead daemon.
        let _ = fs::remove_file(home.socket());
        let mut listener = home.with_socket(|path| UnixListener::bind(path))?;
        // The home's own permissions decide who can reach it.
        fs::set_permissions(home.socket(), fs::Permissions::from_mode(0o666))?;
        registry.register(&mut listener, token, Interest::READABLE)?;
        Ok(Self {
            listener,
            registry: registry.try_clone()?,
            connections: HashMap::default(),
            per_user: HashMap::default(),
            users: Users::default(),
            most,
            residents: 0,
            turns_full: 0,
            next_token: token.0 + 1,
            ready: VecDeque::new(),
            unflushed: Vec::new(),
        })
    }

    /// Takes some of the connections that are waiting.
    pub fn accept(&mut self) -> Backlog {
        for _ in 0..64 {
            // When many keepers come back at once, some are about to be turned away and leave room.
            if self.connections.len() < self.most {
                self.turns_full = 0;
            } else if self.turns_full < PATIENT_TURNS {
                self.turns_full += 1;
                break;
            }
            match self.listener.accept() {
                Ok((stream, _)) => drop(self.admit(stream)),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Backlog::Empty,
                Err(_) => return Backlog::Stuck,
            }
        }
        Backlog::More
    }

    fn admit(&mut self, mut stream: UnixStream) -> io::Result<()> {
        let peer = peer::identify(&stream, &mut self.users).map_err(|error| {
            let message =
                format!("the daemon cannot take a connection now: {error}; try again later");
            Error::new(Code::Limit, message)
        });
        let peer = match peer.and_then(|peer| self.check_room(&peer).map(|()| peer)) {
            Ok(peer) => peer,
            Err(refusal) => {
                let mut bytes = Vec::new();
                line::write_reply::<()>(&mut bytes, None, Err(&refusal));
                return stream.write_all(&bytes);
            }
        };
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
        if free > 0 && (peer.is_superior || leaves_room(theirs, free)) {
            return Ok(());
        }
        let message = format!(
            "you have {theirs} connections to the daemon, and only {free} of its {} are left for \
             everyone; close some, or try again later",
            self.most
        );
        Err(Error::new(Code::Limit, message))
    }

    /// Lets a connection stay for long, unless that would leave no room for commands that come and
    /// go. One that is refused is closed after the reply. `is_urgent` may take half of that room.
    pub fn settle(&mut self, client: ClientId, is_urgent: bool) -> Result<(), Error> {
        let most = self.most - (PASSING_CLIENTS >> u8::from(is_urgent));
        let Some(connection) = self
            .connections
            .get_mut(&client)
            .filter(|it| !it.is_resident)
        else {
            return Ok(());
        };
        if self.residents < most {
            (connection.is_resident, self.residents) = (true, self.residents + 1);
            return Ok(());
        }
        connection.dismiss();
        let message = format!(
            "the daemon has {} jobs and other lasting connections, and room for no more; try again \
             later, or raise its limit on open files (`ulimit -n`, or `LimitNOFILE` in its unit)",
            self.residents
        );
        Err(Error::new(Code::Limit, message))
    }

    /// The numbers of a client's own group and of its other groups.
    pub fn groups(&self, client: ClientId) -> Option<(u32, Vec<u32>)> {
        peer::groups(&self.connections.get(&client)?.stream)
    }

    /// See [`Users::note`].
    pub fn note_user(&mut self, number: u32, name: &str) {
        self.users.note(number, name);
    }

    /// The name of the user with this id.
    pub fn user_name(&mut self, uid: u32) -> String {
        self.users.name(uid)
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
                    is_admin: false,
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
            self.residents -= usize::from(connection.is_resident);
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

    /// Whether the client has given up on its reply.
    pub fn has_hung_up(&self, client: ClientId) -> bool {
        (self.connections.get(&client)).is_none_or(Connection::has_hung_up)
    }

    /// Whether some of what was sent to the client cannot have reached it.
    pub fn has_lost_output(&self, client: ClientId) -> bool {
        (self.connections.get(&client)).is_none_or(|it| it.has_lost_output)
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

    /// Sends a notice that is already JSON.
    pub fn notify_json(&mut self, client: ClientId, mut notice: serde_json::Value) {
        notice["v"] = aliquot_client::API_VERSION.into();
        self.write(client, |connection| {
            connection.output.extend(format!("{notice}\n").bytes());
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
