//! The link, as a USB serial port.
//!
//! Two pipes stand between USB and the arbiter, so that a host that is absent, or has stopped
//! reading, never holds up the sensors, the brake or the watchdog.

use embassy_futures::join::join3;
use embassy_rp::peripherals::USB;
use embassy_rp::usb::{Driver, InterruptHandler};
use embassy_rp::{Peri, bind_interrupts};
use embassy_sync::blocking_mutex::raw::NoopRawMutex;
use embassy_usb::class::cdc_acm::{CdcAcmClass, Receiver, Sender, State};
use embassy_usb::{Builder, Config};

/// The test id of pid.codes. `aliquot_board::usb` looks for these three.
const VENDOR_ID: u16 = 0x1209;
const PRODUCT_ID: u16 = 0x0001;
const PRODUCT: &str = "Aliquot arbiter";
const PACKET_BYTES: usize = 64;

pub type Pipe = embassy_sync::pipe::Pipe<NoopRawMutex, { 4 * PACKET_BYTES }>;

bind_interrupts!(struct Interrupts {
    USBCTRL_IRQ => InterruptHandler<USB>;
});

/// Serves USB for ever. What the host sends goes into `input`, and `output` goes to the host.
pub async fn run(usb: Peri<'static, USB>, board_id: u64, input: &Pipe, output: &Pipe) {
    let serial = hexadecimal(board_id);
    let mut config = Config::new(VENDOR_ID, PRODUCT_ID);
    config.manufacturer = Some("Aliquot");
    config.product = Some(PRODUCT);
    config.serial_number = str::from_utf8(&serial).ok();

    let (mut descriptors, mut capabilities, mut control) = ([0; 128], [0; 32], [0; 64]);
    let mut state = State::new();
    let mut builder = Builder::new(
        Driver::new(usb, Interrupts),
        config,
        &mut descriptors,
        &mut capabilities,
        &mut [],
        &mut control,
    );
    let (sender, receiver) =
        CdcAcmClass::new(&mut builder, &mut state, PACKET_BYTES as u16).split();
    let mut device = builder.build();
    join3(device.run(), receive(receiver, input), send(sender, output)).await;
}

async fn receive<'d>(mut receiver: Receiver<'d, Driver<'d, USB>>, input: &Pipe) {
    let mut packet = [0; PACKET_BYTES];
    loop {
        receiver.wait_connection().await;
        if let Ok(count) = receiver.read_packet(&mut packet).await {
            input.write_all(&packet[..count]).await;
        }
    }
}

/// A packet that is lost with the connection is the link's to send again.
async fn send<'d>(mut sender: Sender<'d, Driver<'d, USB>>, output: &Pipe) {
    let mut packet = [0; PACKET_BYTES];
    loop {
        sender.wait_connection().await;
        let mut count = output.read(&mut packet).await;
        // A read stops where the pipe wraps, and a frame should not take two packets for that.
        count += output.try_read(&mut packet[count..]).unwrap_or(0);
        let _ = sender.write_packet(&packet[..count]).await;
        // The host hands data on only at a short packet.
        if count == PACKET_BYTES && output.is_empty() {
            let _ = sender.write_packet(&[]).await;
        }
    }
}

fn hexadecimal(number: u64) -> [u8; 16] {
    core::array::from_fn(|index| b"0123456789abcdef"[(number >> (60 - 4 * index)) as usize & 15])
}
