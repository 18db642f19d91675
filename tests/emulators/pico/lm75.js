// An LM75 on the I²C pins, modelled bit by bit, and as slow as its data sheet allows.
//
// Every read gives the temperature register, which holds the last conversion that finished. A
// transfer to the part abandons the conversion in progress, and another begins when it ends.

import { GPIOPinState } from 'rp2040js';

const ADDRESS = 0x48;
const [SDA_PIN, SCL_PIN] = [4, 5];
const CONVERSION_NANOS = 300e6;

export class Lm75 {
  millidegrees = 25_000;
  /** Holds the clock low, as a failed sensor can. */
  stuck = false;
  /** It is zero from power-on until the first conversion has finished. */
  #register = 0;
  /** Whether a transfer to the part is under way. */
  #isAddressed = false;

  /** @param {import('rp2040js').RP2040} mcu */
  attach(mcu) {
    const convert = this.#converter(mcu.clock);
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
      if (clock && clockBefore && data !== dataBefore) {
        transfer = data ? undefined : this.#serve();
        if (this.#isAddressed) convert();
        this.#isAddressed = false;
      }
      scl.setInputValue(clock);
      sda.setInputValue(data);
    };
    sda.addListener(update);
    scl.addListener(update);
    update();
    convert();
  }

  /** Gives what begins a conversion. A change of temperature is missed by the one in progress.
   * @param {import('rp2040js').RP2040['clock']} clock */
  #converter(clock) {
    let sample = 0;
    const begin = () => {
      sample = Math.round(this.millidegrees / 500) << 7;
      finished.schedule(CONVERSION_NANOS);
    };
    const finished = clock.createAlarm(() => {
      if (!this.#isAddressed) this.#register = sample;
      begin();
    });
    return begin;
  }

  /** For each clock, yields the level that it leaves on the data line and gets the line's level.
   * @returns {Generator<boolean, void, boolean>} */
  *#serve() {
    const header = yield* exchange(0xff);
    if (header >> 1 !== ADDRESS) return;
    this.#isAddressed = true;
    yield false;
    while (!(header & 1)) {
      yield* exchange(0xff);
      yield false;
    }
    for (const byte of [this.#register >> 8, this.#register]) {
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
