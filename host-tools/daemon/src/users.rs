//! The names of users and groups.

use std::collections::HashMap;
use std::sync::LazyLock;

use nix::unistd::{Gid, Group, Uid, User};

/// More names than this empty the cache, so that it cannot grow for ever.
const MOST_CACHED: usize = 4096;

pub(crate) fn own_uid() -> u32 {
    static UID: LazyLock<u32> = LazyLock::new(|| Uid::effective().as_raw());
    *UID
}

/// Looks each id up once, since a directory service can be slow. An id with no name is its number.
#[derive(Default)]
pub(crate) struct Users {
    users: HashMap<u32, String>,
    groups: HashMap<u32, String>,
}

impl Users {
    pub fn name(&mut self, uid: u32) -> String {
        cached(&mut self.users, uid, || {
            Some(User::from_uid(Uid::from_raw(uid)).ok()??.name)
        })
    }

    /// Remembers what an administrator has called the user with this number, who may have no account.
    pub fn note(&mut self, number: u32, name: &str) {
        cached(&mut self.users, number, || Some(name.to_owned()));
    }

    pub fn groups(&mut self, gids: &[u32]) -> Vec<String> {
        let name = |gid| Some(Group::from_gid(Gid::from_raw(gid)).ok()??.name);
        gids.iter()
            .map(|&gid| cached(&mut self.groups, gid, || name(gid)))
            .collect()
    }

    /// The number under which the arbiter counts `name`: its uid, or else a hash that is above the
    /// range in which uids are handed out.
    pub fn number(name: &str) -> u32 {
        match User::from_name(name) {
            Ok(Some(user)) => user.uid.as_raw(),
            _ => aliquot_config::name::identity(name) | 1 << 31,
        }
    }
}

fn cached(cache: &mut HashMap<u32, String>, id: u32, find: impl Fn() -> Option<String>) -> String {
    if cache.len() > MOST_CACHED {
        cache.clear();
    }
    let name = || find().map_or_else(|| id.to_string(), |name| aliquot_logic::text::plain(&name));
    cache.entry(id).or_insert_with(name).clone()
}
