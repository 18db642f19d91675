//! What `status` and `top` show of a busy box.

mod status;
mod top;

use aliquot_client::Status;

/// Two GPUs, one of them hot; a queue that borrows; a lease that overuses, and one that waits.
fn busy_box() -> Status {
    serde_json::from_str(include_str!("busy-box.json")).unwrap()
}

/// The same, with every name long, wide and full of control codes.
fn hostile_box() -> Status {
    let nasty = "\x1b[2J\x07\n\r\u{9b}31m\u{202e}日本語 ☀\u{fe0f}e\u{301}".repeat(4);
    let mut status = busy_box();
    status.warnings.push(nasty.clone());
    status.arbiter.board = nasty.clone();
    status.devices[0].id = nasty.clone();
    status.devices[1].reason = Some(nasty.clone());
    status.sensors[0].name = nasty.clone();
    status.queues[1].name = nasty.clone();
    for lease in &mut status.leases {
        lease.user = nasty.clone();
        lease.label = Some(nasty.clone());
        lease.command = vec![nasty.clone(); 2];
    }
    status
}
