//! The journal against a plain list of records, on flash that fails in every way that it can.

mod damage;
mod faults;
mod file;
mod format;
mod reading;
mod rig;
mod space;
