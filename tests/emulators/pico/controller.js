// The RP2040's USB controller as a host sees it: resets and transfers, and its errata E5 and E15.
//
// rp2040js completes a buffer as soon as the firmware arms it. Here a packet moves only when the
// host has a transfer for it, between batches of instructions.

import { Buffer } from 'node:buffer';

import { IN, PACKET_BYTES, SET_ADDRESS, setupPacket } from './usb.js';

/** @typedef {import('./usb.js').Device} Device */
/** @typedef {import('./usb.js').Transfer} Transfer */

const [AVAILABLE, STALL, FULL, LENGTH] = [0x400, 0x800, 0x8000, 0x3ff];
const [SIE_CONTROL, PULL_UP] = [0x4c, 1 << 16];
const [RESETS, RESET_USB] = [0x4000c, 1 << 24];

/** @implements {Device} */
export class Controller {
  /** Erratum E15: the next bulk IN packet hangs the controller, until the firmware resets it. */
  hangsInNextPacket = false;
  /** Erratum E5: after so many resets the bus is not idle, and the controller hears nothing. */
  busyResets = 0;
  /** Called when there is something new for `pump`. */
  onWork = () => {};
  #isHung = false;
  #isInReset = true;
  /** Each makes what progress it can, and says whether it made any. @type {Set<() => boolean>} */
  #work = new Set();

  /** @param {import('./chip.js').Chip} chip */
  constructor(chip) {
    this.chip = chip;
    this.usb = chip.mcu.usbCtrl;
    this.usb.DPRAMUpdated = () => {};
    const resets = chip.mcu.peripherals[RESETS];
    const write = resets.writeUint32.bind(resets);
    resets.writeUint32 = (offset, value) => {
      write(offset, value);
      if (offset !== 0 || !(value & RESET_USB)) return;
      Object.assign(this.usb, { sieCtrl: 0, sieStatus: 0, buffStatus: 0, intRaw: 0, intEnable: 0 });
      [this.#isHung, this.#isInReset] = [false, true];
      this.#work.clear();
    };
  }

  /** Whether the host sees a device on the port. */
  get isAttached() {
    return (this.usb.readUint32(SIE_CONTROL) & PULL_UP) !== 0;
  }

  /** Moves what can move, and says whether anything did. Call it between instructions. */
  pump() {
    return [...this.#work].filter((step) => step()).length > 0;
  }

  async reset() {
    this.#work.clear();
    this.#isInReset = true;
    await new Promise((resolve) => {
      this.usb.onResetReceived = () => resolve(undefined);
      this.usb.resetDevice();
      this.onWork();
    });
    if (this.busyResets > 0) this.busyResets--;
    else this.#isInReset = false;
    await this.control(setupPacket(0, SET_ADDRESS, 1, 0, 0));
  }

  /** Closes the port, and resets the bus while the firmware waits for a control transfer to end. */
  async resetInTransfer() {
    await this.control(setupPacket(0x21, 0x22, 0, 0, 0)); // lower DTR
    await this.#when(() => this.chip.isAsleep && this.#sendSetup(setupPacket(IN, 0, 0, 0, 2)));
    await this.#when(() => this.chip.isAsleep);
    this.reset();
    return true;
  }

  /** @param {Buffer} setup @param {Buffer} [data] */
  async control(setup, data) {
    // A host takes long enough between transfers for the firmware to have finished with the last.
    await this.#when(() => this.chip.isAsleep && this.#sendSetup(setup));
    const length = setup.readUInt16LE(6);
    if (setup[0] & IN) return this.transfer({ endpoint: IN, length });
    if (length && !(await this.transfer({ endpoint: 0, length, data }))) return null;
    return this.transfer({ endpoint: IN, length: PACKET_BYTES });
  }

  /** @param {Transfer} transfer */
  async transfer({ endpoint, length, data, signal }) {
    const whole = data ?? Buffer.alloc(length);
    for (let at = 0, count = PACKET_BYTES; ; at += count) {
      if (count < PACKET_BYTES || (at > 0 && at >= length)) return whole.subarray(0, at);
      const moved = await this.#when(() => signal?.aborted || this.#move(endpoint, whole, at));
      if (moved === true) return null;
      count = moved.length;
    }
  }

  /** @param {Buffer} setup */
  #sendSetup(setup) {
    [0, IN].forEach((endpoint) => this.#setBufferControl(endpoint, 0));
    this.usb.sendSetupPacket(setup);
  }

  /**
   * Moves one packet from or into `whole`, and gives it. True is a stall, and false is "not yet".
   * @param {number} endpoint @param {Buffer} whole @param {number} at
   */
  #move(endpoint, whole, at) {
    const { usbDPRAM, usbDPRAMView } = this.chip.mcu;
    const [number, isOut] = [endpoint & ~IN, !(endpoint & IN)];
    const control = usbDPRAMView.getUint32(bufferControl(endpoint), true);
    if (control & STALL) return true;
    if (!(control & AVAILABLE)) return false;
    if (number > 0 && !isOut && this.hangsInNextPacket) {
      [this.#isHung, this.hangsInNextPacket] = [true, false];
      return false;
    }
    const start = this.usb['getEndpointBufferOffset'](number, isOut);
    const packet = whole.subarray(at, at + (control & LENGTH));
    if (isOut) usbDPRAM.set(packet, start);
    else packet.set(usbDPRAM.subarray(start, start + packet.length));
    const others = control & ~(AVAILABLE | FULL | LENGTH);
    this.#setBufferControl(endpoint, others | packet.length | (isOut ? FULL : 0));
    this.usb['indicateBufferReady'](number, isOut);
    return packet;
  }

  /** Tries at each `pump` in which the controller listens. A reset drops it, and it never ends.
   * @template T @param {() => T | false} attempt @returns {Promise<T>} */
  #when(attempt) {
    return new Promise((resolve) => {
      const step = () => {
        const result = !this.#isHung && !this.#isInReset && attempt();
        if (result === false) return false;
        resolve(result);
        return this.#work.delete(step);
      };
      this.#work.add(step);
      this.onWork();
    });
  }

  /** @param {number} endpoint @param {number} value */
  #setBufferControl(endpoint, value) {
    this.chip.mcu.usbDPRAMView.setUint32(bufferControl(endpoint), value, true);
  }
}

/** @param {number} endpoint */
function bufferControl(endpoint) {
  return 0x80 + 8 * (endpoint & ~IN) + (endpoint & IN ? 0 : 4);
}
