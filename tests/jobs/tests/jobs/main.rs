//! Real jobs under the real `aliquot run`.

mod containment;
mod demo;
mod detach;
mod ending;
mod like_env;
mod limits;
mod nested;
mod order;
mod restart;
mod script;
mod starting;
mod terminal;
mod waiting;
