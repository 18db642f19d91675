//! The QEMU image on `mps2-an385`.

use std::fs;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::Process;
use crate::qmp::Qmp;

/// LED 0 here stands for the brake pin.
const LED_REGISTER: u32 = 0x4002_8000;
/// The pretend fans and the button's count lie here in the flash's file.
const FANS: u64 = 1 << 20;
const PRESSES: u64 = FANS + 8;

/// What the board's UART is joined to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Line {
    /// A Unix socket.
    #[default]
    Socket,
    /// A pty, which the host opens as it would a serial device.
    Pty,
    /// A file, for a test image that only prints.
    File,
}

/// How to start QEMU.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What the UART is joined to.
    pub line: Line,
    /// Attach a `tmp105` at 0x48 and an `adm1272` at 0x10.
    pub sensors: bool,
    /// Run on instruction-counted time: one instruction is 1 ns, and sleep takes no time.
    pub count_instructions: bool,
    /// Another image than `aliquot-qemu.elf`.
    pub image: Option<PathBuf>,
    /// Keep the flash and the sockets here, and not in a temporary folder.
    pub folder: Option<PathBuf>,
}

/// An emulated board. Its flash and its address outlast [`kill`](Self::kill).
pub struct Qemu {
    running: Option<(Process, Qmp)>,
    options: Options,
    temporary: TempDir,
}

impl Qemu {
    /// Boots a blank board, reached through a socket.
    pub fn start() -> Self {
        Self::start_with(Options::default())
    }

    /// Boots a board.
    pub fn start_with(options: Options) -> Self {
        let mut qemu = Self {
            running: None,
            options,
            temporary: TempDir::with_prefix("aliquot-qemu-").unwrap(),
        };
        qemu.restart();
        qemu
    }

    /// The value of `ALIQUOT_BOARD` that reaches it.
    pub fn address(&self) -> String {
        match self.options.line {
            Line::Socket => format!("unix:{}", self.port_path().display()),
            Line::Pty | Line::File => self.port_path().display().to_string(),
        }
    }

    /// The socket, the file, or a link to the pty.
    pub fn port_path(&self) -> PathBuf {
        self.folder().join("port")
    }

    /// The file that holds the flash. The journal is its first MiB.
    pub fn flash_path(&self) -> PathBuf {
        self.folder().join("flash")
    }

    /// Cuts the power, with SIGKILL.
    pub fn kill(&mut self) {
        self.running = None;
        // The pty's number may go to a stranger next.
        let _ = fs::remove_file(self.port_path());
    }

    /// Cuts the power if it is on, and boots again. The sensors start from their defaults.
    pub fn restart(&mut self) {
        self.kill();
        let monitor = self.temporary.path().join("qmp");
        let _ = fs::remove_file(&monitor);
        let mut process = Process::spawn(&mut self.command(&monitor));
        let stream = process.until("its monitor", || UnixStream::connect(&monitor).ok());
        self.running = Some((process, Qmp::new(stream)));
        if self.options.line == Line::Pty {
            let devices = self.qmp("query-chardev", json!({}));
            let pty = (devices.as_array().into_iter().flatten())
                .find_map(|device| device["filename"].as_str()?.strip_prefix("pty:"));
            std::os::unix::fs::symlink(pty.expect("a pty"), self.port_path()).unwrap();
        }
    }

    /// Resets the board, as its reset pin would. The connection stays open.
    pub fn reset(&mut self) {
        self.qmp("system_reset", json!({}));
    }

    /// Stops or continues the processor and its clock. The connection stays open.
    pub fn set_frozen(&mut self, frozen: bool) {
        self.qmp(if frozen { "stop" } else { "cont" }, json!({}));
    }

    /// Sets what the `tmp105` reads, in thousandths of a degree Celsius.
    pub fn set_temperature(&mut self, millidegrees: i32) {
        self.set_property("tmp105", "temperature", millidegrees.into());
    }

    /// Sets the input power of the `adm1272`, in watts.
    pub fn set_power(&mut self, watts: u16) {
        self.set_property("adm1272", "pin", watts.into());
    }

    /// Whether the brake is asserted.
    pub fn is_braking(&mut self) -> bool {
        let command = json!({"command-line": format!("xp /1uw {LED_REGISTER:#x}")});
        let answer = self.qmp("human-monitor-command", command);
        let word = answer
            .as_str()
            .and_then(|text| text.split_whitespace().last());
        word.and_then(|word| word.parse::<u32>().ok()).unwrap() & 1 == 1
    }

    /// What the fan on a header is driven at.
    pub fn fan_percent(&self, header: u64) -> u8 {
        self.byte(FANS + 2 * header)
    }

    /// Holds that fan still, or lets it go.
    pub fn block_fan(&mut self, header: u64, is_blocked: bool) {
        let file = fs::File::options().write(true).open(self.flash_path());
        (file
            .unwrap()
            .write_all_at(&[is_blocked.into()], FANS + 2 * header + 1))
        .unwrap();
    }

    /// How often the host's button has been pressed.
    pub fn presses(&self) -> u8 {
        self.byte(PRESSES)
    }

    fn byte(&self, offset: u64) -> u8 {
        let (file, mut byte) = (fs::File::open(self.flash_path()).unwrap(), [0]);
        file.read_exact_at(&mut byte, offset).unwrap();
        byte[0]
    }

    /// Waits until a board on [`Line::File`] has printed `last`, and gives all that came before.
    pub fn output_before(&mut self, last: &str) -> String {
        let path = self.port_path();
        let (process, _) = self.running.as_mut().expect("the board has no power");
        process.until("the end of its output", || {
            let output = fs::read_to_string(&path).ok()?;
            output.strip_suffix(last).map(str::to_owned)
        })
    }

    /// Waits until QEMU ends by itself.
    pub fn wait(mut self) {
        if let Some((process, _)) = &mut self.running {
            process.0.wait().unwrap();
        }
    }

    fn set_property(&mut self, device: &str, property: &str, value: Value) {
        let path = format!("/machine/peripheral/{device}");
        let arguments = json!({"path": path, "property": property, "value": value});
        self.qmp("qom-set", arguments);
    }

    fn qmp(&mut self, command: &str, arguments: Value) -> Value {
        let (_, qmp) = self.running.as_mut().expect("the board has no power");
        qmp.execute(command, arguments)
    }

    fn folder(&self) -> &Path {
        (self.options.folder.as_deref()).unwrap_or(self.temporary.path())
    }

    fn command(&self, monitor: &Path) -> Command {
        // In an option's value, QEMU takes two commas for one.
        let escape = |path: &Path| path.display().to_string().replace(',', ",,");
        let listen = |path: &Path| format!("unix:{},server=on,wait=off", escape(path));
        let flash = escape(&self.flash_path());
        let memory = format!("memory-backend-file,id=m,size=16M,mem-path={flash},share=on");
        let serial = match self.options.line {
            Line::Socket => listen(&self.port_path()),
            Line::Pty => "pty".to_owned(),
            Line::File => format!("file:{}", self.port_path().display()),
        };
        let image =
            (self.options.image.clone()).unwrap_or_else(|| crate::firmware("aliquot-qemu.elf"));

        let mut command = Command::new("qemu-system-arm");
        command
            .args(["-M", "mps2-an385,memory-backend=m", "-object", &memory])
            .args(["-display", "none", "-monitor", "none", "-nic", "none"])
            .args(["-serial", &serial, "-qmp", &listen(monitor), "-kernel"])
            .arg(image)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        if self.options.sensors {
            command.args(["-device", "tmp105,id=tmp105,address=0x48"]);
            command.args(["-device", "adm1272,id=adm1272,address=0x10"]);
        }
        if self.options.count_instructions {
            command.args(["-icount", "shift=0,sleep=off"]);
        }
        command
    }
}
