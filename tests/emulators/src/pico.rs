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
}

impl Pico {
    /// Powers a blank Pico, which waits in its bootloader for a file on its [drive](Self::drive).
    pub fn blank() -> Self {
        let mut pico = Self {
            running: None,
            folder: TempDir::with_prefix("aliquot-pico-").unwrap(),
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
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        );
        let answers = BufReader::new(process.0.stdout.take().unwrap());
        self.running = Some((process, answers));
        self.ask("brake");
    }

    /// Waits for USB enumeration, and gives the `vendor`, `product_id`, `product` and `serial`.
    pub fn usb_identity(&mut self) -> Value {
        self.ask("usb")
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
