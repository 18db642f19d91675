//! Asking about the board, and changing it.

use serde::{Deserialize, Serialize};

use super::status::ArbiterStatus;
use super::units::is_default;

/// Asks for the [`BoardInfo`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetBoardInfo {}

/// What the arbiter says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BoardInfo {
    /// The port, the link and the flash.
    #[serde(flatten)]
    pub arbiter: ArbiterStatus,
    /// It answers the greeting, even if its ledger or its protocol cannot be used. If not, the
    /// fields below are empty.
    pub answers: bool,
    /// `builtin`, `qemu` or `pico`.
    pub kind: String,
    /// The board's id, in hexadecimal.
    pub board_id: String,
    /// The firmware's version.
    pub version: String,
    /// The firmware's build id, in hexadecimal.
    pub build: String,
    /// The version of the link protocol in use.
    pub protocol: u32,
    /// How often it has booted.
    pub boot_count: u64,
    /// How long ago it last booted.
    pub uptime_ms: u64,
    /// How many records its journal has been given.
    pub records: u64,
    /// Why it last reset, with the note that a panic left.
    pub reset_cause: String,
    /// The most stack that it has used, if it measures that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stack_used_bytes: Option<u64>,
    /// The size of that stack.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stack_bytes: Option<u64>,
}

/// Reads a piece of the journal's flash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BoardRead {
    /// Where the piece starts.
    pub offset: u32,
    /// Its length, at most 65,536.
    pub length: u32,
}

/// The answer to [`BoardRead`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FlashPiece {
    /// The bytes, in hexadecimal. There are fewer than asked for at the end of the flash.
    pub hex: String,
}

/// Restarts the board into its bootloader. It is refused while the brake is on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BoardBootloader {}

impl BoardBootloader {
    /// The refusal while the brake is on.
    pub const BRAKING: &str = "the brake is on, and a restart would release it; \
        try again when `aliquot status` shows that the sensors have recovered";
    /// The refusal by an arbiter that is not a Pico.
    pub const UNSUPPORTED: &str = "this arbiter has no bootloader, so it cannot be flashed; \
        name a Pico with --board";
}

/// Moves the ledger to another arbiter, with running jobs untouched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BoardUse {
    /// `auto`, `builtin`, a serial device or `unix:PATH`.
    pub board: String,
    /// Overwrite a board that holds another ledger.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
}

/// One `defmt` record from the firmware.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BoardLog {
    /// The build whose table decodes it, in hexadecimal.
    pub build: String,
    /// The record, in hexadecimal.
    pub hex: String,
}
