//! `aliquot board info`
//!
//! ```text
//! board     /dev/ttyACM0
//! kind      pico, id e6605838831a2b3c
//! firmware  0.1.0, build d24f425132d1ec37, protocol 2
//! features  numbered-events
//! starts    3; up for 1m26s
//! reset     watchdog
//! ```

use aliquot_client::{BoardInfo, Capabilities, GetBoardInfo};
use serde_json::json;

use crate::{Context, Failure, output};

/// An arbiter that cannot be reached is shown as far as it is known, and is then a failure.
pub fn run(context: &Context) -> Result<(), Failure> {
    let mut client = context.connect()?;
    let (info, can) = (client.call_again(GetBoardInfo {})?, client.capabilities()?);
    let mut value = json!(info);
    value["features"] = json!(can.board_features);
    value["update_adds"] = json!(can.board_update_adds);
    context.show(&value, || {
        let rows = rows(&info, &can).into_iter();
        let lines: Vec<_> = rows
            .map(|(name, value)| format!("{name:<10}{value}"))
            .collect();
        lines.join("\n")
    })?;
    if let Some(problem) = info
        .arbiter
        .problem
        .as_ref()
        .filter(|_| info.arbiter.connected)
    {
        output::warning(problem);
    } else if info.kind == "builtin" && !aliquot_board::usb::list().is_empty() {
        output::note("a board is plugged in and is not used; `aliquot board use auto` moves to it");
    }
    match &info.arbiter.problem {
        Some(problem) if !info.arbiter.connected => Err(Failure::unreachable(problem)),
        _ => Ok(()),
    }
}

fn rows(info: &BoardInfo, can: &Capabilities) -> Vec<(&'static str, String)> {
    let BoardInfo {
        arbiter,
        kind,
        board_id,
        version,
        build,
        protocol,
        ..
    } = info;
    let mut rows = vec![("board", arbiter.board.clone())];
    if info.answers && kind != "builtin" {
        rows.push(("kind", format!("{kind}, id {board_id}")));
        rows.push((
            "firmware",
            format!("{version}, build {build}, protocol {protocol}"),
        ));
    } else if info.answers {
        rows.push(("version", format!("{version}, protocol {protocol}")));
    }
    if !can.board_features.is_empty() {
        rows.push(("features", can.board_features.join(", ")));
    }
    let additions = can.board_update_adds.iter();
    rows.extend(additions.map(|it| ("update", format!("would add {it}"))));
    if !arbiter.connected {
        return rows;
    }
    let (flash, link) = (&arbiter.flash, &arbiter.link);
    let uptime = aliquot_config::short::time(info.uptime_ms);
    rows.push(("starts", format!("{}; up for {uptime}", info.boot_count)));
    rows.push(("reset", info.reset_cause.clone()));
    rows.push(("brake", if arbiter.braking { "on" } else { "off" }.into()));
    let (used_kib, size_kib) = (flash.used_bytes / 1024, flash.size_bytes / 1024);
    let wear = format!(
        "erases of the most worn sector: {}",
        flash.max_sector_erases
    );
    rows.push((
        "journal",
        format!("{used_kib} of {size_kib} KiB in use; {wear}"),
    ));
    if let (Some(used), Some(size)) = (info.stack_used_bytes, info.stack_bytes) {
        rows.push(("stack", format!("at most {used} of {size} bytes used")));
    }
    rows.push((
        "link",
        format!(
            "frames: {} sent, {} received, {} damaged, {} sent again; reconnects: {}",
            link.frames_sent,
            link.frames_received,
            link.bad_frames,
            link.retransmissions,
            link.reconnects
        ),
    ));
    rows
}
