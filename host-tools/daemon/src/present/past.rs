//! Past use, by name.

use aliquot_core::{Past, Policy, Request, UserId};
use aliquot_logic::past_use::{PastUse, Used};

use super::view::View;

/// The most rivals that `why` names.
const MOST_RIVALS: usize = 4;

impl View<'_> {
    fn half_life_ms(&self) -> u64 {
        self.names.ledger.options().half_life.millis().unwrap_or(0)
    }

    fn past(&self) -> impl Iterator<Item = Past> {
        (self.survey.iter()).flat_map(|survey| survey.past.iter().copied())
    }

    /// The users whose past use is known and who have no lease to take their name from.
    pub(crate) fn past_strangers(&self) -> Vec<UserId> {
        let users = self.past().filter_map(|past| match past {
            Past::User { user, .. } => Some(user),
            _ => None,
        });
        users
            .filter(|&user| self.user_name(user).is_none())
            .collect()
    }

    fn user_name(&self, user: UserId) -> Option<String> {
        let record = self
            .leases
            .iter()
            .find(|it| it.lease.request.user == user)?;
        Some(record.facts.about.user.clone())
    }

    /// All of it, if the arbiter keeps any. `strangers` names the [`Self::past_strangers`].
    pub(crate) fn past_use(&self, strangers: &[(UserId, String)]) -> Option<PastUse> {
        let half_life_ms = self.half_life_ms();
        let (mut queues, mut users) = (Vec::new(), Vec::new());
        for past in self.past() {
            match past {
                Past::Queue { identity, average } => {
                    let mut all = self.names.ledger.config().queues.iter();
                    let name = match all.find(|queue| queue.identity == identity) {
                        Some(queue) => self.names.queue_name(queue.id),
                        None => continue,
                    };
                    queues.push(Used::new(name.to_owned(), average, half_life_ms));
                }
                Past::User { user, average } => {
                    let stranger = strangers.iter().find(|it| it.0 == user);
                    let name = stranger
                        .map(|it| it.1.clone())
                        .or_else(|| self.user_name(user));
                    users.extend(name.map(|name| Used::new(name, average, half_life_ms)));
                }
                _ => {}
            }
        }
        for list in [&mut queues, &mut users] {
            list.sort_by(|a, b| {
                (b.gpu_average.total_cmp(&a.gpu_average)).then(a.name.cmp(&b.name))
            });
        }
        (half_life_ms > 0 && self.survey.is_some()).then_some(PastUse {
            half_life_ms,
            queues,
            users,
        })
    }

    /// A line for each choice on the way to `request` in which past use has a say: its own figure, and
    /// those of the others who wait there.
    pub(super) fn rivalries(&self, request: &Request) -> Vec<String> {
        let (ledger, Some(past)) = (self.names.ledger, self.past_use(&[])) else {
            return Vec::new();
        };
        let config = ledger.config();
        let waiting = || {
            ledger
                .leases()
                .filter(|it| it.state.is_waiting())
                .map(|it| it.request)
        };
        let branch = |leaf| std::iter::successors(config.queue(leaf), |it| config.queue(it.parent));
        let policy = |id| {
            config
                .queue(id)
                .map_or(config.settings.policy, |it| it.policy)
        };
        let mut lines = Vec::new();
        if policy(request.queue) != Policy::Fifo {
            let here = waiting().filter(|other| other.queue == request.queue);
            let names = std::iter::once(*request)
                .chain(here)
                .filter_map(|it| self.user_name(it.user));
            lines.extend(rivalry("user", names, &past.users));
        }
        for own in branch(request.queue).filter(|it| policy(it.parent) != Policy::Fifo) {
            let siblings =
                waiting().filter_map(|it| branch(it.queue).find(|it| it.parent == own.parent));
            let names = std::iter::once(own).chain(siblings);
            let names = names.map(|it| self.names.queue_name(it.id).to_owned());
            lines.extend(rivalry("queue", names, &past.queues));
        }
        lines
    }
}

/// The first of `names` is the request's own.
fn rivalry(kind: &str, names: impl Iterator<Item = String>, used: &[Used]) -> Option<String> {
    let mut distinct = Vec::new();
    for name in names {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    let find = |name: &String| used.iter().find(|it| it.name == *name);
    distinct
        .iter()
        .find_map(find)
        .filter(|_| distinct.len() > 1)?;
    let average = |name: &String| find(name).map_or(0.0, |it| it.gpu_average);
    distinct[1..].sort_by(|a, b| average(a).total_cmp(&average(b)));
    let mut words =
        (distinct.iter()).map(|it| find(it).map_or(format!("{it} none"), Used::in_words));
    let own = words.next()?;
    let rivals = Vec::from_iter(words.take(MOST_RIVALS)).join(", ");
    Some(format!(
        "past GPU time by {kind}, where less goes first: {own}, against {rivals}"
    ))
}
