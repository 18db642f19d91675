//! The board as a piece of hardware.

use aliquot_client::BoardInfo;

use super::view::View;

impl View<'_> {
    /// An arbiter that is in trouble still says who it is.
    pub(crate) fn board_info(&self) -> BoardInfo {
        let link = self.arbiter.link();
        let mut reply = BoardInfo {
            arbiter: self.arbiter.status(),
            ..BoardInfo::default()
        };
        if let Some(identity) = link.identity() {
            let [major, minor, patch] = identity.board.release;
            reply.answers = true;
            reply.kind = identity.board.kind.to_string();
            reply.board_id = format!("{:016x}", identity.board.id);
            reply.version = format!("{major}.{minor}.{patch}");
            reply.build = hex::encode(identity.board.build);
            reply.protocol = (identity.versions.agreed())
                .unwrap_or(identity.versions.newest)
                .into();
            // It greeted before it had a ledger, in which this start is the first.
            reply.boot_count = identity.boots.max(1).into();
        }
        if let Some(info) = link.info().filter(|_| reply.answers) {
            reply.reset_cause = info.reset_cause.to_string();
            reply.uptime_ms = info.uptime_ms;
            reply.records = info.flash.records;
            reply.stack_used_bytes = info.stack.map(|stack| stack.used_bytes.into());
            reply.stack_bytes = info.stack.map(|stack| stack.size_bytes.into());
        }
        reply
    }
}
