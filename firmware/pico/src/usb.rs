//! The link, as a USB serial port.
//!
//! Two pipes stand between USB and the arbiter, so that a host that is absent, or has stopped
//! reading, never holds up the sensors, the brake or the watchdog.
//!
//! Two errata leave the RP2040's controller deaf while the processor runs on. Each is noticed here,
//! and the board then leaves the bus, resets the controller alone and is plugged in again:
//!
//! - E15: a bus error during a packet to the host hangs it, and no bus reset ends that.
//! - E5, in chips before B2: it does not leave a bus reset while a hub carries other traffic. The
//!   maker's workaround borrows GP15, which is the brake, so this only tries again.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering};

use embassy_futures::select::select4;
use embassy_rp::peripherals::USB;
use embassy_rp::usb::{Driver, InterruptHandler};
use embassy_rp::{Peri, bind_interrupts, pac};
use embassy_sync::blocking_mutex::raw::NoopRawMutex;
use embassy_time::{Duration, Timer, with_timeout};
use embassy_usb::class::cdc_acm::{CdcAcmClass, Receiver, Sender, State};
use embassy_usb::control::{OutResponse, Request, RequestType};
use embassy_usb::{Builder, Config, Handler, UsbVersion};

use crate::full_speed::FullSpeed;

/// The test id of pid.codes. `aliquot_board::usb` looks for these three.
const VENDOR_ID: u16 = 0x1209;
const PRODUCT_ID: u16 = 0x0001;
const PRODUCT: &str = "Aliquot arbiter";
const PACKET_BYTES: usize = 64;
/// Long enough off the bus for any hub to notice.
const DETACHED: Duration = Duration::from_millis(20);
/// An open port that has been sent nothing for this long is sent an empty packet.
const PROBE_AFTER: Duration = Duration::from_millis(500);
/// A host with the port open takes a packet within a frame or two.
const HUNG_AFTER: Duration = Duration::from_secs(3);
/// A host gives an address within moments of a bus reset.
const UNADDRESSED_SECONDS: u8 = 5;

type Controller<'d> = FullSpeed<Driver<'d, USB>>;

pub type Pipe = embassy_sync::pipe::Pipe<NoopRawMutex, { 4 * PACKET_BYTES }>;

bind_interrupts!(struct Interrupts {
    USBCTRL_IRQ => InterruptHandler<USB>;
});

static HAS_HUNG_UP: AtomicBool = AtomicBool::new(false);

/// Whether the host has closed the port since the last call. No interrupt touches the flag.
pub fn take_hang_up() -> bool {
    let has_hung_up = HAS_HUNG_UP.load(Ordering::Relaxed);
    HAS_HUNG_UP.store(false, Ordering::Relaxed);
    has_hung_up
}

/// Serves USB for ever. What the host sends goes into `input`, and `output` goes to the host.
pub async fn run(mut usb: Peri<'static, USB>, board_id: u64, input: &Pipe, output: &Pipe) {
    loop {
        // A panic resets only the processor, so the first turn needs this too.
        pac::RESETS.reset().modify(|it| it.set_usbctrl(true));
        Timer::after(DETACHED).await;
        pac::RESETS.reset().modify(|it| it.set_usbctrl(false));
        while !pac::RESETS.reset_done().read().usbctrl() {}
        serve_until_deaf(usb.reborrow(), board_id, input, output).await;
    }
}

async fn serve_until_deaf(usb: Peri<'_, USB>, board_id: u64, input: &Pipe, output: &Pipe) {
    let serial = hexadecimal(board_id);
    let mut config = Config::new(VENDOR_ID, PRODUCT_ID);
    config.bcd_usb = UsbVersion::Two;
    config.manufacturer = Some("Aliquot");
    config.product = Some(PRODUCT);
    config.serial_number = str::from_utf8(&serial).ok();

    let (mut descriptors, mut capabilities, mut control) = ([0; 128], [0; 32], [0; 64]);
    let mut state = State::new();
    let seconds_left = Cell::new(None);
    let mut enumeration = Enumeration(&seconds_left);
    let mut terminal = Terminal { is_ready: false };
    let mut builder = Builder::new(
        FullSpeed(Driver::new(usb, Interrupts)),
        config,
        &mut descriptors,
        &mut capabilities,
        &mut [],
        &mut control,
    );
    // Before the class, which would keep the request to itself.
    builder.handler(&mut terminal);
    let (sender, receiver) =
        CdcAcmClass::new(&mut builder, &mut state, PACKET_BYTES as u16).split();
    builder.handler(&mut enumeration);
    let mut device = builder.build();
    select4(
        device.run(),
        receive(receiver, input),
        send_until_hung(sender, output),
        until_unaddressed(&seconds_left),
    )
    .await;
}

/// Watches for the host to lower DTR, as Linux does when the port's last user has gone. The class's
/// own flag falls at a bus reset too, which says nothing of the host's health.
struct Terminal {
    is_ready: bool,
}

impl Handler for Terminal {
    fn reset(&mut self) {
        self.is_ready = false;
    }

    fn control_out(&mut self, request: Request, _: &[u8]) -> Option<OutResponse> {
        const SET_CONTROL_LINE_STATE: u8 = 0x22;
        if (request.request_type, request.request) == (RequestType::Class, SET_CONTROL_LINE_STATE) {
            let is_ready = request.value & 1 == 1;
            if core::mem::replace(&mut self.is_ready, is_ready) && !is_ready {
                HAS_HUNG_UP.store(true, Ordering::Relaxed);
            }
        }
        None
    }
}

/// Counts down, in seconds, from a bus reset until the host gives an address.
struct Enumeration<'a>(&'a Cell<Option<u8>>);

impl Handler for Enumeration<'_> {
    fn reset(&mut self) {
        self.0.set(Some(UNADDRESSED_SECONDS));
    }

    fn addressed(&mut self, _: u8) {
        self.0.set(None);
    }
}

async fn until_unaddressed(seconds_left: &Cell<Option<u8>>) {
    while seconds_left.get() != Some(0) {
        // The driver never sees a reset that cuts a control transfer short.
        let is_unseen = pac::USB.sie_status().read().bus_reset();
        let left = (seconds_left.get()).or(is_unseen.then_some(UNADDRESSED_SECONDS));
        seconds_left.set(left.map(|seconds| seconds - 1));
        Timer::after_secs(1).await;
    }
    defmt::warn!("USB starts afresh: no address came after a bus reset (as in RP2040-E5)");
}

async fn receive<'d>(mut receiver: Receiver<'d, Controller<'d>>, input: &Pipe) {
    let mut packet = [0; PACKET_BYTES];
    loop {
        receiver.wait_connection().await;
        if let Ok(count) = receiver.read_packet(&mut packet).await {
            input.write_all(&packet[..count]).await;
        }
    }
}

/// A packet that is lost with the connection is the link's to send again.
async fn send_until_hung<'d>(mut sender: Sender<'d, Controller<'d>>, output: &Pipe) {
    let mut packet = [0; PACKET_BYTES];
    let mut count = 0;
    loop {
        sender.wait_connection().await;
        // The host hands data on only at a short packet, so an empty one follows a full one.
        if count == PACKET_BYTES && output.is_empty() {
            count = 0;
        } else {
            count = (with_timeout(PROBE_AFTER, output.read(&mut packet)).await).unwrap_or(0);
            // A read stops where the pipe wraps, and a frame should not take two packets for that.
            count += output.try_read(&mut packet[count..]).unwrap_or(0);
            if count == 0 && !sender.dtr() {
                continue;
            }
        }
        // A write waits until the packet before it has been taken. Linux takes none while the port
        // is closed, and says so with DTR.
        loop {
            let was_open = sender.dtr();
            match with_timeout(HUNG_AFTER, sender.write_packet(&packet[..count])).await {
                Ok(_) => break,
                Err(_) if was_open && sender.dtr() => {
                    return defmt::warn!(
                        "USB starts afresh: no packet is taken (as in RP2040-E15)"
                    );
                }
                Err(_) => {}
            }
        }
    }
}

fn hexadecimal(number: u64) -> [u8; 16] {
    core::array::from_fn(|index| b"0123456789abcdef"[(number >> (60 - 4 * index)) as usize & 15])
}
