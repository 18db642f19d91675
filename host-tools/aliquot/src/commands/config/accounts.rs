//! Finding the users and groups that a configuration lists and this box does not have.
//!
//! The command looks them up, and not the daemon, which a slow directory service would hold up.

use aliquot_config::{Settings, USER_PLACEHOLDER};
use nix::unistd::{Gid, Group, Uid, User};

/// A warning for each. It is no error, since the account may be made later.
pub fn unknown(settings: &Settings) -> Vec<String> {
    let admins = ("the administrators".to_owned(), &settings.admins);
    let queues = settings.queues.iter().filter_map(|queue| {
        Some((
            format!("queue {}", queue.name),
            queue.rules.access.as_ref()?,
        ))
    });
    let mut warnings = Vec::new();
    for (place, access) in std::iter::once(admins).chain(queues) {
        let users = access.users.iter();
        let users = users.filter(|name| !["*", USER_PLACEHOLDER].contains(&name.as_str()));
        let users = users.map(|name| ("user", name, user(name)));
        let groups = access
            .groups
            .iter()
            .map(|name| ("group", name, group(name)));
        for (kind, listed, known_as) in users.chain(groups) {
            let problem = match known_as {
                Some(name) if name == *listed => continue,
                Some(name) => format!("goes by the name {name:?}; write that"),
                None => "does not exist on this box; check its spelling".to_owned(),
            };
            warnings.push(format!("{kind} {listed:?}, listed for {place}, {problem}"));
        }
    }
    warnings
}

/// What the daemon would call this user. An id that has no name goes by its number.
fn user(listed: &str) -> Option<String> {
    let named = User::from_name(listed).ok().flatten().map(|it| it.name);
    named.or_else(|| {
        let found = User::from_uid(Uid::from_raw(listed.parse().ok()?));
        Some(found.ok().flatten().map_or(listed.into(), |it| it.name))
    })
}

/// The same for a group.
fn group(listed: &str) -> Option<String> {
    let named = Group::from_name(listed).ok().flatten().map(|it| it.name);
    named.or_else(|| {
        let found = Group::from_gid(Gid::from_raw(listed.parse().ok()?));
        Some(found.ok().flatten().map_or(listed.into(), |it| it.name))
    })
}
