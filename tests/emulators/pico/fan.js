// A 4-wire fan on the first header, behind its transistor.
//
// A high pin pulls the fan's line low, so the fan is driven for as long as the pin is not high. Its
// tachometer gives two pulses for each turn.

import { GPIOPinState } from 'rp2040js';

const [DRIVE_PIN, TACHOMETER_PIN] = [16, 7];
const INPUT_ENABLED = 0x40;
const FULL_RPM = 3000;

export class Fan {
  /** Its tachometer's line stands still until it is let go. */
  blocked = true;
  /** The last whole period of its line. */
  #period = { nanos: 0, highNanos: 0 };
  #roseAt = NaN;
  /** @type {import('rp2040js').RP2040 | undefined} */
  #mcu;

  /** The line's frequency, and the percentage that it asks for. */
  get drive() {
    const { nanos, highNanos } = this.#period;
    const isSteady = !this.#mcu || !(this.#mcu.clock.nanos - this.#roseAt < 1e6) || nanos === 0;
    const isHigh = this.#mcu?.gpio[DRIVE_PIN].value === GPIOPinState.High;
    if (isSteady) return { hertz: 0, percent: isHigh ? 0 : 100 };
    return { hertz: Math.round(1e9 / nanos), percent: Math.round(100 - (100 * highNanos) / nanos) };
  }

  /** @param {import('rp2040js').RP2040} mcu */
  attach(mcu) {
    [this.#mcu, this.#roseAt] = [mcu, NaN];
    // By the data sheet a pad's input is enabled after a reset. In rp2040js it is not.
    mcu.gpio[TACHOMETER_PIN].padValue |= INPUT_ENABLED;
    let [highNanos, level] = [0, true];
    mcu.gpio[DRIVE_PIN].addListener((state) => {
      const nanos = mcu.clock.nanos - this.#roseAt;
      if (state !== GPIOPinState.High) return void (highNanos = nanos);
      [this.#period, this.#roseAt] = [{ nanos: nanos || 0, highNanos }, mcu.clock.nanos];
    });
    const edge = mcu.clock.createAlarm(() => {
      const rpm = this.blocked ? 0 : (FULL_RPM * this.drive.percent) / 100;
      if (rpm > 0) mcu.gpio[TACHOMETER_PIN].setInputValue((level = !level));
      // rp2040js tells a slice of an edge only while no pin at all is a PWM output.
      mcu.pwm.channels[TACHOMETER_PIN >> 1].gpioBChanged();
      edge.schedule(rpm > 0 ? 60e9 / rpm / 4 : 100e6);
    });
    edge.schedule(100e6);
  }
}
