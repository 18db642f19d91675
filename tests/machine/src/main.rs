//! Prepares the machine that the tests start from. `cargo xtask machine` runs it.

fn main() {
    aliquot_machine::Guest::prepare();
}
