// An LM75 on the I²C pins, modelled bit by bit. Every read gives the temperature register.

import { GPIOPinState } from 'rp2040js';

const ADDRESS = 0x48;
const [SDA_PIN, SCL_PIN] = [4, 5];

export class Lm75 {
  millidegrees = 25_000;
  /** Holds the clock low, as a failed sensor can. */
  stuck = false;

  /** @param {import('rp2040js').RP2040} mcu */
  attach(mcu) {
    const [sda, scl] = [mcu.gpio[SDA_PIN], mcu.gpio[SCL_PIN]];
    /** @type {Generator<boolean, void, boolean> | undefined} */
    let transfer;
    let [clock, data, released, sampled] = [true, true, true, true];
    const update = () => {
      const [clockBefore, dataBefore] = [clock, data];
      clock = scl.value !== GPIOPinState.Low && !this.stuck;
      if (clockBefore && !clock) released = transfer?.next(sampled).value ?? true;
      data = sda.value !== GPIOPinState.Low && released;
      if (clock) sampled = data;
      // With the clock high, falling data is a start and rising data is a stop.
      if (clock && clockBefore && data !== dataBefore) transfer = data ? undefined : this.#serve();
      scl.setInputValue(clock);
      sda.setInputValue(data);
    };
    sda.addListener(update);
    scl.addListener(update);
    update();
  }

  /** For each clock, yields the level that it leaves on the data line and gets the line's level.
   * @returns {Generator<boolean, void, boolean>} */
  *#serve() {
    const header = yield* exchange(0xff);
    if (header >> 1 !== ADDRESS) return;
    yield false;
    while (!(header & 1)) {
      yield* exchange(0xff);
      yield false;
    }
    const register = Math.round(this.millidegrees / 500) << 7;
    for (const byte of [register >> 8, register]) {
      yield* exchange(byte);
      if (yield true) return;
    }
  }
}

/** @param {number} sent @returns {Generator<boolean, number, boolean>} */
function* exchange(sent) {
  let received = 0;
  for (let bit = 7; bit >= 0; bit--) {
    received = (received << 1) | Number(yield ((sent >> bit) & 1) === 1);
  }
  return received;
}
