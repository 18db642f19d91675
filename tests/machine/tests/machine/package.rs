//! Installing, enabling, upgrading and purging.

use aliquot_machine::Guest;

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn the_unit_starts_only_when_enabled_and_then_serves_everybody() {
    let guest = Guest::start();
    (guest.run("! pgrep aliquot && test ! -e /var/lib/aliquot")).ok();
    guest.enable();
    let (ana, bo) = (guest.log_in("ana"), guest.log_in("bo"));
    let lease = ana.read("aliquot acquire --gpu 2/3");
    (bo.run("aliquot run --gpu 1/2 --no-wait -- true")).fails(75, "1/3");
    (bo.run(&format!("aliquot release {lease}"))).fails(77, "ana");
    bo.run("aliquot submit --gpu 1/3 -- id -un; aliquot wait j1; aliquot logs j1")
        .prints("\nbo\n");
    ana.log_out();
    (guest.until("aliquot jobs --all --user bo")).prints("done");
}
