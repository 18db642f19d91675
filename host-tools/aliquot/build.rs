//! Lays the code that starts a job side by side, in the build that is packaged.
//!
//! Most of a job's start is page faults, and the kernel maps 64 KiB of code at each. Left to the
//! linker, the functions of `aliquot run` are spread over some fifty such pieces.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=link/start.ld");
    let variable = |name| env::var(name).unwrap_or_default();
    // A linker of the builder's own choice may not read such a script.
    let is_plain =
        variable("CARGO_ENCODED_RUSTFLAGS").is_empty() && variable("RUSTC_LINKER").is_empty();
    if is_plain && variable("OPT_LEVEL") == "3" {
        let folder = variable("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-link-arg-bins=-T{folder}/link/start.ld");
    }
}
