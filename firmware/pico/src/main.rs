//! The arbiter on a Raspberry Pi Pico. This is wiring only; `docs/board.md` has the pin table.

#![no_std]
#![no_main]

mod fans;
mod flash;
mod full_speed;
mod pico;
mod usb;

use aliquot_arbiter::{Arbiter, Light, Next, Platform, Tables};
use aliquot_runtime::i2c::Bus;
use aliquot_runtime::{reset, wiring};
use aliquot_wire::BoardKind;
use embassy_executor::Spawner;
use embassy_futures::join::join;
use embassy_futures::select::{Either, select};
use embassy_futures::yield_now;
use embassy_rp::gpio::{Level, Output, OutputOpenDrain, Pull};
use embassy_rp::pwm::{Config, InputMode, Pwm};
use embassy_rp::watchdog::Watchdog;
use embassy_time::{Duration, Instant, Timer};

use crate::fans::Fans;
use crate::flash::Flash;
use crate::pico::{Pico, WATCHDOG_TIMEOUT, Wires};
use crate::usb::Pipe;

/// The light moves on to the next bit of its pattern this often, and no sleep is longer.
const BEAT_MS: u64 = 128;

type PicoArbiter = Arbiter<&'static mut Tables, Flash, Pico>;

#[embassy_executor::main]
async fn main(_spawner: Spawner) {
    let last = reset::start(our_watchdog_fired());
    let chip = embassy_rp::init(Default::default());
    let brake = OutputOpenDrain::new(chip.PIN_15, (!last.braking).into());
    let button = Output::new(chip.PIN_14, Level::Low);
    let mut watchdog = Watchdog::new(chip.WATCHDOG);
    watchdog.start(WATCHDOG_TIMEOUT);

    let mut sda = OutputOpenDrain::new(chip.PIN_4, Level::High);
    let mut scl = OutputOpenDrain::new(chip.PIN_5, Level::High);
    sda.set_pullup(true);
    scl.set_pullup(true);
    let bus = Bus::new(Wires { sda, scl });
    let led = Output::new(chip.PIN_25, Level::High);

    let (full, edge) = (Fans::at_full_speed, || InputMode::FallingEdge);
    let drives = [
        Pwm::new_output_ab(chip.PWM_SLICE0, chip.PIN_16, chip.PIN_17, full()),
        Pwm::new_output_ab(chip.PWM_SLICE1, chip.PIN_18, chip.PIN_19, full()),
    ];
    let count = Config::default;
    let tachometers = [
        Pwm::new_input(chip.PWM_SLICE3, chip.PIN_7, Pull::Up, edge(), count()),
        Pwm::new_input(chip.PWM_SLICE4, chip.PIN_9, Pull::Up, edge(), count()),
        Pwm::new_input(chip.PWM_SLICE5, chip.PIN_11, Pull::Up, edge(), count()),
        Pwm::new_input(chip.PWM_SLICE6, chip.PIN_13, Pull::Up, edge(), count()),
    ];

    let mut flash = Flash::new(chip.FLASH);
    let id = flash.unique_id();
    let pico = Pico {
        brake,
        button,
        fans: Fans::new(drives, tachometers),
        bus,
        watchdog,
        restarts: false,
    };
    // USB starts after the journal has been read, so that enumeration never waits for that.
    let start = wiring::start(BoardKind::PICO, id, &last);
    let mut arbiter = Arbiter::boot(wiring::tables(), flash, pico, start);
    let (input, output) = (Pipe::new(), Pipe::new());
    let usb = usb::run(chip.USB, id, &input, &output);
    join(usb, serve(&mut arbiter, led, &input, &output)).await;
}

/// The boot ROM leaves its bootloader through the watchdog too, and clears this mark as it does.
fn our_watchdog_fired() -> bool {
    const MARK: u32 = 0xA119_D06E;
    let watchdog = embassy_rp::pac::WATCHDOG;
    let was_marked = watchdog.scratch4().read() == MARK;
    watchdog.scratch4().write_value(MARK);
    was_marked && watchdog.reason().read().timer()
}

async fn serve(arbiter: &mut PicoArbiter, mut led: Output<'_>, input: &Pipe, output: &Pipe) {
    let mut buffer = [0; 64];
    let mut unread = 0..0;
    loop {
        arbiter.platform_mut().feed_watchdog();
        if unread.is_empty() {
            unread = 0..input.try_read(&mut buffer).unwrap_or(0);
        }
        let taken = arbiter.receive(&buffer[unread.clone()]);
        unread.start += taken;
        let next = arbiter.poll();
        let sent = transmit(arbiter, output);

        let now_ms = Instant::now().as_millis();
        let beat = now_ms / BEAT_MS;
        led.set_level(((pattern(arbiter.light()) >> (beat % 16)) & 1 == 1).into());
        let next_beat_ms = (beat + 1) * BEAT_MS;
        let wake_ms = match next {
            Next::Bootloader => leave(arbiter.platform_mut()).await,
            _ if taken + sent > 0 => now_ms,
            Next::Now => now_ms,
            Next::At(due_ms) => due_ms.min(next_beat_ms),
            Next::Idle => next_beat_ms,
        };
        if wake_ms <= now_ms {
            yield_now().await;
            continue;
        }
        let alarm = Timer::at(Instant::from_millis(wake_ms));
        if !arbiter.output().is_empty() {
            if let Either::First(sent) = select(output.write(arbiter.output()), alarm).await {
                arbiter.sent(sent);
            }
        } else if !unread.is_empty() {
            yield_now().await;
        } else if let Either::First(count) = select(input.read(&mut buffer), alarm).await {
            unread = 0..count;
        }
    }
}

/// Moves what fits into the pipe. A write stops where the pipe wraps, so it may take two.
fn transmit(arbiter: &mut PicoArbiter, output: &Pipe) -> usize {
    let mut total = 0;
    while let Ok(sent @ 1..) = output.try_write(arbiter.output()) {
        arbiter.sent(sent);
        total += sent;
    }
    total
}

/// Two seconds of the light, a bit to a beat.
fn pattern(light: Light) -> u16 {
    match light {
        Light::Linked => 0b1111_1111_1111_1111,
        Light::NoHost => 0b0000_0000_0000_0001,
        Light::Paused => 0b0000_0000_1111_1111,
        Light::Braking => 0b0101_0101_0101_0101,
        Light::Damaged => 0b0000_0000_0001_0101,
    }
}

async fn leave(pico: &mut Pico) -> ! {
    // Time for the host to collect the reply.
    Timer::after_millis(100).await;
    reset::note_requested();
    if pico.restarts {
        // The watchdog is left to do it, which shows that it would end a hang.
        pico.watchdog.feed(Duration::from_millis(1));
        core::future::pending::<()>().await;
    }
    pico.watchdog.stop();
    loop {
        embassy_rp::rom_data::reset_to_usb_boot(0, 0);
    }
}
