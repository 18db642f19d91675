//! The queue that a caller's request goes to. An error names only queues that the caller may use.

use aliquot_client::{Code, Error};
use aliquot_config::{name, suggest};

use super::lookup::Lookup;
use crate::caller::Asker;
use crate::invalid;

impl Lookup<'_> {
    /// The name of the queue for a request that `asker` makes for `user`, who may be themselves.
    /// It is `asked`, or else the default queue, or else the only one that they may use.
    pub fn open_queue(
        self,
        asker: &Asker,
        user: &str,
        asked: Option<&str>,
    ) -> Result<String, Error> {
        let (settings, peer) = (self.catalog.settings(), &asker.peer);
        if asker.is_admin {
            // That they may use every queue does not take their own away as a default.
            if asked.is_none() && settings.default_queue_for(user).is_none() {
                let groups = if user == peer.user {
                    &peer.groups[..]
                } else {
                    &[]
                };
                let mut own = self.queues_of(user);
                own.retain(|queue| settings.may_submit(queue, user, groups));
                if let [only] = own.as_slice() {
                    return Ok(only.clone());
                }
            }
            return self.queue_for(user, asked);
        }
        let may_use = |queue: &str| settings.may_submit(queue, &peer.user, &peer.groups);
        let wanted = match asked {
            Some(text) => Some(name::queue(text).map_err(invalid)?.to_owned()),
            None => settings.default_queue_for(user),
        };
        let exists = |it: &str| self.queue_id(it).is_some() || settings.template_for(it).is_some();
        let wanted = match wanted {
            Some(queue) if exists(&queue) && !settings.is_parent(&queue) && may_use(&queue) => {
                return Ok(queue);
            }
            other => other,
        };

        let mut usable = self.queues_of(user);
        usable.retain(|queue| may_use(queue));
        if let (None, [only]) = (asked, usable.as_slice()) {
            return Ok(only.clone());
        }
        let choices = |near: &str| match usable.as_slice() {
            [] => "you may use no queue until an administrator adds you to one".to_owned(),
            [only] => format!("the only one that you may use is {only:?}"),
            all => suggest::hint(near, all.iter().map(String::as_str)),
        };
        let any = choices("");
        Err(match wanted {
            None if usable.is_empty() => Error::new(Code::NotPermitted, any),
            None => invalid(format!(
                "there is no default queue, so name one with --queue; {any}"
            )),
            Some(queue) if !exists(&queue) => {
                invalid(format!("there is no queue {queue:?}; {}", choices(&queue)))
            }
            Some(queue) if may_use(&queue) => invalid(format!(
                "{queue} takes no requests itself, only the queues below it do; {any}"
            )),
            Some(queue) => Error::new(
                Code::NotPermitted,
                format!(
                    "{user} may not submit to {queue}, unless an administrator adds you to its \
                     `users` or `groups`; {any}"
                ),
            ),
        })
    }

    /// The listed queues that take requests, and the one that each template would make for `user`.
    fn queues_of(self, user: &str) -> Vec<String> {
        let settings = self.catalog.settings();
        let templates = settings.queues.iter().filter(|queue| queue.is_template());
        let own = templates
            .filter_map(|it| Some(name::child(name::parent(&it.name)?, &name::as_part(user))))
            .filter(|own| settings.queue(own).is_none());
        settings.leaves().map(str::to_owned).chain(own).collect()
    }
}
