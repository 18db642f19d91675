//! The firmware on QEMU beside the built-in arbiter: the same requests must give the same
//! decisions, one for one.

mod alibaba;
mod queues;
mod twins;
