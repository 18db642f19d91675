//! Cutting a configuration, or a whole ledger, into requests.

use std::collections::VecDeque;

use aliquot_core::{Change, Config};
use aliquot_sensors::Sensor;
use aliquot_wire::{MAX_BLOB_PIECE, MAX_LIST, Pack, Part, Request, RequestId};

use crate::transport::Transport;

/// The requests that follow a `Begin`.
#[derive(Clone)]
pub struct Upload {
    pages: VecDeque<Pack<MAX_LIST>>,
    committed: bool,
}

impl Upload {
    pub fn new(config: &Config, sensors: &[Sensor], blob: &[u8], state: &[Change]) -> Self {
        let parts = (config.items().map(Part::Config))
            .chain(sensors.iter().copied().map(Part::Sensor))
            .chain(blob.chunks(MAX_BLOB_PIECE).map(Part::Blob))
            .chain(state.iter().copied().map(Part::State));
        let mut pages = VecDeque::<Pack<MAX_LIST>>::new();
        for part in parts {
            if pages
                .back_mut()
                .is_none_or(|page| page.push(&part).is_err())
            {
                let mut page = Pack::new();
                page.push(&part).expect("every part fits a page");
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
