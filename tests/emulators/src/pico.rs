//! The Pico's UF2 on rp2040js, through the harness in `pico/`.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::process::Process;

/// An emulated Pico with an LM75 at 0x48. Its flash and its address outlast
/// [`kill`](Self::kill). Every erase takes the flash chip's worst time, 400 ms.
pub struct Pico {
    running: Option<(Process, BufReader<ChildStdout>)>,
    folder: TempDir,
    guest: Option<PathBuf>,
}

impl Pico {
    /// Powers a blank Pico, which waits in its bootloader for a file on its [drive](Self::drive).
    pub fn blank() -> Self {
        let mut pico = Self {
            running: None,
            folder: TempDir::with_prefix("aliquot-pico-").unwrap(),
            guest: None,
        };
        pico.restart();
        pico
    }

    /// Powers a blank Pico and copies `aliquot-pico.uf2` to it.
    pub fn start() -> Self {
        let mut pico = Self::blank();
        let image = crate::firmware("aliquot-pico.uf2");
        std::fs::copy(image, pico.drive().join("image.uf2")).unwrap();
        pico.ask("usb");
        pico
    }

    /// Moves it to the QEMU guest whose `usb-redir` device listens at `socket`. Its drive and its
    /// port are then in the guest, and [`kill`](Self::kill) pulls the cable.
    pub fn plug_into(&mut self, socket: PathBuf) {
        self.guest = Some(socket);
        self.restart();
    }

    /// The value of `ALIQUOT_BOARD` that reaches its USB serial port.
    pub fn address(&self) -> String {
        format!("unix:{}", self.folder.path().join("port").display())
    }

    /// The folder that stands for the bootloader's drive. It exists only in the bootloader.
    pub fn drive(&self) -> PathBuf {
        self.folder.path().join("drive")
    }

    /// Cuts the power, with SIGKILL.
    pub fn kill(&mut self) {
        self.running = None;
    }

    /// Cuts the power if it is on, and boots again from what is in the flash.
    pub fn restart(&mut self) {
        self.kill();
        let mut process = Process::spawn(
            Command::new("node")
                .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("pico/main.js"))
                .arg(self.folder.path())
                .args(&self.guest)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        );
        let answers = BufReader::new(process.0.stdout.take().unwrap());
        self.running = Some((process, answers));
        self.ask("brake");
    }

    /// Waits for USB enumeration, and gives the `vendor`, `product_id`, `product`, `serial` and
    /// `has_high_speed`.
    pub fn usb_identity(&mut self) -> Value {
        self.ask("usb")
    }

    /// How often the firmware has come onto the bus since the power came on.
    pub fn attachments(&mut self) -> u64 {
        self.ask("attachments").as_u64().unwrap()
    }

    /// Hangs the USB controller in its next packet to the host, as erratum RP2040-E15 does.
    pub fn hang_usb(&mut self) {
        self.ask("hang-usb");
    }

    /// Leaves the USB controller deaf after so many bus resets, as erratum RP2040-E5 does.
    pub fn set_busy_resets(&mut self, count: u32) {
        self.ask(&format!("busy-bus {count}"));
    }

    /// Resets the bus in the middle of a control transfer, as a host that is itself reset can.
    pub fn reset_bus_in_transfer(&mut self) {
        self.ask("reset-in-transfer");
    }

    /// Pulls the RUN pin with BOOTSEL held down, which starts the bootloader and keeps the RAM.
    pub fn press_button(&mut self) {
        self.ask("button");
    }

    /// Sets what the LM75 reads, in thousandths of a degree Celsius.
    pub fn set_temperature(&mut self, millidegrees: i32) {
        self.ask(&format!("temperature {millidegrees}"));
    }

    /// Sets what the LM75 reads from the moment that the next flash erase begins.
    pub fn set_temperature_in_next_erase(&mut self, millidegrees: i32) {
        self.ask(&format!("heat-in-erase {millidegrees}"));
    }

    /// Waits for the brake, and gives the emulated milliseconds since that erase began.
    pub fn brake_delay_ms(&mut self) -> f64 {
        self.ask("brake-delay").as_f64().expect("an erase first")
    }

    /// Holds the I²C clock low, as a failed sensor can, or lets it go.
    pub fn set_bus_stuck(&mut self, stuck: bool) {
        self.ask(&format!("stuck {}", u8::from(stuck)));
    }

    /// Whether the brake pin is pulled low.
    pub fn is_braking(&mut self) -> bool {
        self.ask("brake") == true
    }

    /// Whether it has been at any time since the last reset.
    pub fn has_braked(&mut self) -> bool {
        self.ask("braked") == true
    }

    /// Holds the fan on the first header still, as it is at first, or lets it go.
    pub fn block_fan(&mut self, is_blocked: bool) {
        self.ask(&format!("block-fan {}", u8::from(is_blocked)));
    }

    /// The `hertz` on that fan's line, and the `percent` that it asks for.
    pub fn fan_drive(&mut self) -> Value {
        self.ask("fan")
    }

    /// The emulated length of each press of the host's button since the power came on.
    pub fn presses_ms(&mut self) -> Vec<f64> {
        serde_json::from_value(self.ask("presses")).unwrap()
    }

    /// Waits until this much emulated time has passed.
    pub fn pass_ms(&mut self, ms: u32) {
        self.ask(&format!("pass {ms}"));
    }

    /// Halts the processor until the watchdog resets it. Gives the emulated milliseconds from that
    /// reset to the brake being asserted, if it is by the time that USB is up again.
    pub fn hang(&mut self) -> Option<f64> {
        self.ask("hang").as_f64()
    }

    fn ask(&mut self, order: &str) -> Value {
        let (process, answers) = self.running.as_mut().expect("the board has no power");
        writeln!(process.0.stdin.as_mut().unwrap(), "{order}").unwrap();
        let mut line = String::new();
        answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the Pico's emulator has ended")
    }
}
