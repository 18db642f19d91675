//! The state of the box in words and in the socket API's types. Nothing here changes anything.

mod board;
mod devices;
mod dialect;
mod diff;
mod event;
mod fitness;
mod gpu_use;
mod gpus;
mod jobs;
mod lease;
mod past;
mod power;
mod queues;
mod reason;
mod refusal;
mod sensors;
mod shedding;
mod status;
mod unread;
mod view;
mod vigil;

pub(crate) use dialect::Dialect;
pub(crate) use diff::difference;
pub(crate) use event::{act, plain_event};
pub(crate) use jobs::JobView;
pub(crate) use sensors::guards;
pub(crate) use view::View;
