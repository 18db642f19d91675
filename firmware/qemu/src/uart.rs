//! UART 0, which carries the link. It has room for one byte each way.

use core::cell::RefCell;

use critical_section::Mutex;
use heapless::Deque;

use crate::register::registers;

registers! {
    DATA = 0x4000_4000;
    STATE = 0x4000_4004;
    CONTROL = 0x4000_4008;
    INTERRUPT_CLEAR = 0x4000_400C;
    BAUD_DIVIDER = 0x4000_4010;
}

const SEND: u32 = 1;
const RECEIVE: u32 = 2;
/// In `CONTROL`, the interrupt enables lie two bits above the enables.
const WITH_INTERRUPTS: u32 = (SEND | RECEIVE) * 0b101;

type Queue = Deque<u8, 256>;

static RECEIVED: Mutex<RefCell<Queue>> = Mutex::new(RefCell::new(Deque::new()));

pub(crate) fn start() {
    BAUD_DIVIDER.write(16);
    CONTROL.write(WITH_INTERRUPTS);
    // QEMU looks for input only after a read of DATA, so without this it may never deliver any.
    DATA.read();
}

/// A byte that finds the queue full stays in the UART, and QEMU then holds back the rest.
fn collect(queue: &mut Queue) {
    while !queue.is_full() && STATE.read() & RECEIVE != 0 {
        let _ = queue.push_back(DATA.read() as u8);
    }
}

pub(crate) extern "C" fn on_received() {
    INTERRUPT_CLEAR.write(RECEIVE);
    critical_section::with(|cs| collect(&mut RECEIVED.borrow_ref_mut(cs)));
}

/// Its only work is to end a sleep.
pub(crate) extern "C" fn on_sent() {
    INTERRUPT_CLEAR.write(SEND);
}

/// Whether bytes are waiting.
pub fn has_input() -> bool {
    critical_section::with(|cs| !RECEIVED.borrow_ref(cs).is_empty())
}

/// Offers waiting bytes to `take`, which says how many it took. It must be brief.
pub fn receive(take: impl FnOnce(&[u8]) -> usize) {
    critical_section::with(|cs| {
        let mut queue = RECEIVED.borrow_ref_mut(cs);
        for _ in 0..take(queue.as_slices().0) {
            queue.pop_front();
        }
        collect(&mut queue);
    });
}

/// Whether [`send`] would take a byte.
pub fn can_send() -> bool {
    STATE.read() & SEND == 0
}

/// Sends as many of `bytes` as go without waiting, and returns how many.
pub fn send(bytes: &[u8]) -> usize {
    critical_section::with(|_| {
        let sendable = bytes.iter().take_while(|_| can_send());
        sendable.map(|&byte| DATA.write(byte.into())).count()
    })
}

/// Text output for the test images. It waits for the UART.
pub struct Console;

impl core::fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        let mut bytes = text.as_bytes();
        while !bytes.is_empty() {
            bytes = &bytes[send(bytes)..];
        }
        Ok(())
    }
}
