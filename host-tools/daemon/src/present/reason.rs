//! Why a request waits.

use aliquot_client::DeviceState;
use aliquot_config::format_amount;
use aliquot_core::{DeviceId, Reason, Request, Resource, Why};
use aliquot_sensors::Level;

use super::view::View;
use super::view::{counted, quantity};

impl View<'_> {
    /// The binding reason, and the request's place in line.
    pub(crate) fn explain_wait(&self, why: &Why, request: &Request) -> String {
        let reason = self.explain_reason(why.reason, request);
        match why.ahead {
            0 => reason,
            1 => format!("{reason}; 1 request is ahead by arrival"),
            ahead => format!("{reason}; {ahead} requests are ahead by arrival"),
        }
    }

    pub(super) fn explain_reason(&self, reason: Reason, request: &Request) -> String {
        let own_queue = self.names.queue_name(request.queue);
        match reason {
            Reason::Stopped => "the arbiter is not granting just now".into(),
            Reason::MaxRunning { limit } => {
                format!(
                    "{own_queue} lets one user run {} at once (max-running)",
                    counted(limit, "lease")
                )
            }
            Reason::UserLimit {
                resource,
                used,
                limit,
            } => {
                let (used, limit) = (
                    format_amount(resource, used.into()),
                    quantity(resource, limit),
                );
                format!("{own_queue} has a user-limit of {limit}, and this user holds {used}")
            }
            Reason::QueueLimit {
                queue,
                resource,
                used,
                limit,
            } => {
                let (queue, ceiling) = (self.names.queue_name(queue), quantity(resource, limit));
                if used >= limit {
                    return format!("{queue} is at its limit of {ceiling}");
                }
                let used = format_amount(resource, used.into());
                format!("{queue} holds {used}, and this would pass its limit of {ceiling}")
            }
            Reason::Unavailable { device, ready } => {
                let state = self.device_obstacle(device, request);
                let state = state.unwrap_or_else(|| {
                    format!("{} is paused by a sensor", self.names.device_name(device))
                });
                match ready {
                    0 => state,
                    _ => format!(
                        "it needs {} devices, and has {ready} to choose from: {state}",
                        request.count
                    ),
                }
            }
            Reason::Gap {
                device,
                resource,
                free,
                need,
                fitting,
            } => self.explain_gap(device, resource, (free, need), (fitting, request.count)),
            Reason::Host {
                resource: Resource::POWER,
                free,
                need,
            } => self.explain_power(free, need),
            Reason::Host {
                resource,
                free,
                need,
            } => {
                let (free, need) = (
                    quantity(resource, free),
                    format_amount(resource, need.into()),
                );
                format!("the host has {free} free, and it needs {need}")
            }
            Reason::Behind { lease } => match self.leases.get(lease.0) {
                Some(it) => format!(
                    "the room is kept for lease {lease} ({}, {})",
                    it.facts.about.user, it.facts.about.queue
                ),
                None => format!("the room is kept for lease {lease}"),
            },
            Reason::Preemption => match self.leases_where(|lease| lease.state.is_ending()) {
                Some(leases) => format!("room is being made for it by stopping {leases}"),
                None => "room is being made for it by preemption".into(),
            },
        }
    }

    fn explain_gap(
        &self,
        device: DeviceId,
        resource: Resource,
        (free, need): (u32, u32),
        (fitting, count): (u8, u8),
    ) -> String {
        let (gap, name) = (quantity(resource, free), self.names.device_name(device));
        let need = format_amount(resource, need.into());
        let mut text = match fitting {
            0 if count > 1 => format!(
                "largest free gap is {gap}, on {name}, and it needs {need} on each of {count} devices"
            ),
            0 => format!("largest free gap is {gap}, on {name}, and it needs {need}"),
            _ => format!(
                "it needs {need} on each of {count} devices, and there is room on {fitting}; the \
                 next largest free gap is {gap}, on {name}"
            ),
        };
        if let Some(strangers) = self.strangers(device) {
            text += &format!("; {strangers}");
        }
        text
    }

    /// "GPU-1a2b is paused: ...", if the device takes no new work from the queue of `request`.
    fn device_obstacle(&self, device: DeviceId, request: &Request) -> Option<String> {
        let (state, reason) = self.device_state(device);
        if state == DeviceState::Ready {
            return self.holding_back(device, request.queue);
        }
        let state = format!("{state:?}").to_lowercase();
        reason.map(|reason| format!("{} is {state}: {reason}", self.names.device_name(device)))
    }

    /// What else bears on a waiting request.
    pub(crate) fn circumstances(&self, why: &Why, request: &Request) -> Vec<String> {
        let binding = self.explain_reason(why.reason, request);
        let mut details = Vec::new();
        for device in self
            .names
            .catalog
            .devices()
            .iter()
            .map(|device| device.handle)
        {
            if why.reserved.contains(device) {
                let name = self.names.device_name(device);
                details.push(
                    match self.leases_where(|lease| lease.devices.contains(device)) {
                        Some(leases) => format!("it has reserved {name}, which still has {leases}"),
                        None => format!("it has reserved {name}"),
                    },
                );
            }
            if request.count > 0 && !request.excluded.contains(device) {
                let is_spared = matches!(self.alarm(device), Some((Level::Paused, _)))
                    && self.is_critical(request.queue);
                let obstacle = self.device_obstacle(device, request).filter(|_| !is_spared);
                details.extend(obstacle.filter(|it| !details.contains(it)));
                details.extend(self.strangers(device));
            }
        }
        if let Reason::Host {
            resource: Resource::POWER,
            ..
        }
        | Reason::Behind { .. } = why.reason
        {
            details.extend(self.power_circumstances());
        }
        details.retain(|detail| !binding.contains(detail));
        details.extend(self.rivalries(request));
        details
    }
}
