//! The allocation core of Aliquot.
#![no_std]
