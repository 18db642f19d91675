//! Cutting a configuration, or a whole ledger, into requests.

use std::collections::VecDeque;

use aliquot_core::{Options, Span};
use aliquot_wire::{Features, Fields, MAX_BLOB_PIECE, MAX_LIST, Pack, Part, Request, RequestId};

use crate::Configuration;
use crate::mirror::Mirror;
use crate::transport::Transport;

/// `options`, less those that an arbiter with these features is too old for, if they are known.
pub fn taken_by(arbiter: Option<Features>, mut options: Options) -> Options {
    options.strict_reservations &= arbiter.is_none_or(|it| it.has(Features::WEIGHED_RESERVATIONS));
    if arbiter.is_some_and(|it| !it.has(Features::PAST_USE)) {
        options.half_life = Span::ZERO;
    }
    if arbiter.is_some_and(|it| !it.has(Features::POWER)) {
        options.power_budget_mw = None;
        options.device_power_mw.fill(0);
    }
    if arbiter.is_some_and(|it| !it.has(Features::SHEDDING)) {
        options.critical.fill(false);
    }
    options
}

/// Takes from `mirror` what such an arbiter goes without.
pub fn trim_for(arbiter: Option<Features>, mirror: &mut Mirror) {
    if arbiter.is_some_and(|it| !it.has(Features::SHEDDING)) {
        (mirror.sensors.iter_mut()).for_each(|sensor| sensor.shed = None);
    }
    if arbiter.is_some_and(|it| !it.has(Features::VIGIL)) {
        mirror.fittings.clear();
    }
}

/// The requests that follow a `Begin`.
#[derive(Clone)]
pub struct Upload {
    pages: VecDeque<Pack<MAX_LIST>>,
    committed: bool,
}

impl Upload {
    /// `arbiter` is what the other end can do.
    pub fn new(
        configuration: &Configuration,
        state: &[(Fields, Part<'static>)],
        arbiter: Features,
    ) -> Self {
        let fittings = (configuration.fittings.iter()).filter(|_| arbiter.has(Features::VIGIL));
        let parts = (configuration.config.items().map(Part::Config))
            .chain(configuration.sensors.iter().copied().map(Part::Sensor))
            .chain(fittings.copied().map(Part::Fitting))
            .chain(configuration.blob.chunks(MAX_BLOB_PIECE).map(Part::Blob))
            .map(|part| (Fields::of_part(&part, &configuration.options), part))
            .chain(state.iter().cloned());
        let mut pages = VecDeque::<Pack<MAX_LIST>>::new();
        for (fields, part) in parts {
            let push = |page: &mut Pack<MAX_LIST>| page.push_with_fields(&part, &fields, arbiter);
            if pages.back_mut().is_none_or(|page| push(page).is_err()) {
                let mut page = Pack::new();
                push(&mut page).expect("every part fits a page");
                pages.push_back(page);
            }
        }
        Self {
            pages,
            committed: false,
        }
    }

    /// Whether the last request has been sent.
    pub const fn is_committed(&self) -> bool {
        self.committed
    }

    pub fn send_next(&mut self, transport: &mut Transport) -> Option<RequestId> {
        let page = self.pages.pop_front();
        self.committed = page.is_none();
        match page {
            Some(page) => transport.send(&Request::Parts(page.list())),
            None => transport.send(&Request::Commit),
        }
    }
}
