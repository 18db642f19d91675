//! One module for each command. Each has its arguments, `Args`, and a function `run`.

pub mod acquire;
pub mod adopt;
pub mod board;
pub mod completions;
pub mod config;
pub mod demo;
pub mod doctor;
pub mod drain;
pub mod entitle;
pub mod events;
pub mod init;
pub mod manual;
pub mod release;
pub mod renew;
pub mod resume;
pub mod run;
pub mod serve;
pub mod simulate;
pub mod spark;
pub mod status;
pub mod stop;
pub mod top;
pub mod usage;
pub mod wait;
pub mod why;
