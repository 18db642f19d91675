// One run of an RP2040, from a reset to the next: rp2040js, and the parts that it leaves out.

import { BasePeripheral, GPIOPinState, Simulator } from 'rp2040js';

import { FLASH_START } from './flash.js';
import { ROM_END, callRom, installRom } from './rom.js';

const [BUTTON_PIN, BRAKE_PIN] = [14, 15];
const UNIQUE_ID = [0xe6, 0x60, 0x58, 0x38, 0x83, 0x1a, 0x2b, 0x3c];
const NANOS_PER_CYCLE = 8;
const WATCHDOG = 0x40058;

/** The execute-in-place controller. It reads as idle. */
class Xip extends BasePeripheral {
  readUint32() {
    return 0;
  }
}

export class Chip {
  /**
   * @param {import('./flash.js').Flash} flash
   * @param {Chip | undefined} before the run that a reset ended; RAM outlasts that
   * @param {boolean} wasInBootloader
   */
  constructor(flash, before, wasInBootloader) {
    const { clock, rp2040: mcu } = new Simulator();
    this.clock = clock;
    /** @type {import('rp2040js').RP2040} */
    this.mcu = mcu;
    this.flash = flash;
    this.hung = false;
    this.onErase = () => {};
    /** Called at the end of a press of the host's button. @type {(ms: number) => void} */
    this.onPress = () => {};
    /** @type {'reset' | 'watchdog' | 'bootloader' | 'button' | undefined} */
    this.ended = undefined;
    /** Emulated time when the brake was first asserted. @type {number | null} */
    this.brakedAtMs = null;

    flash.mapInto(mcu.flash);
    installRom(mcu.bootrom);
    // RAM is not zero at power-on, and the firmware must not rely on it.
    if (before) mcu.sram.set(before.mcu.sram);
    else mcu.sram.fill(0xa5);
    mcu.peripherals[0x14000] = new Xip(mcu, 'XIP');
    mcu.gpio[BRAKE_PIN].addListener((state) => {
      if (state === GPIOPinState.High) throw new Error('the brake pin must be open drain');
      if (this.isBraking) this.brakedAtMs ??= clock.micros / 1000;
    });
    this.#watchButton();
    this.#watchLog();
    this.#answerUniqueId();
    this.#watchResets();
    this.#recallReset(before, wasInBootloader);
    mcu.core.SP = 0x2004_2000;
    mcu.core.LR = 0;
    mcu.core.PC = FLASH_START;
  }

  get isBraking() {
    return this.mcu.gpio[BRAKE_PIN].value === GPIOPinState.Low;
  }

  get isAsleep() {
    return this.hung || this.mcu.core.waiting;
  }

  /** Runs until the processor sleeps, or for this many instructions. @param {number} count */
  run(count) {
    const { core } = this.mcu;
    for (let done = 0; done < count && !this.isAsleep && !this.ended; done++) {
      if (core.PC < ROM_END) callRom(this);
      else this.clock.tick(core.executeInstruction() * NANOS_PER_CYCLE);
    }
  }

  /** Lets real and emulated time pass with nothing served, as in an erase. @param {number} ms */
  stall(ms) {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
    this.clock.tick(ms * 1e6);
  }

  /** @param {number} address @param {number} length */
  read(address, length) {
    return Uint8Array.from({ length }, (_, index) => this.mcu.readUint8(address + index));
  }

  /** Even the pin's own pull-up could switch a transistor on, so that counts as a press too. */
  #watchButton() {
    let sinceMicros = NaN;
    this.mcu.gpio[BUTTON_PIN].addListener((state) => {
      if (!Number.isNaN(sinceMicros)) this.onPress((this.clock.micros - sinceMicros) / 1000);
      sinceMicros = state === GPIOPinState.High || state === GPIOPinState.InputPullUp ? this.clock.micros : NaN;
    });
  }

  /** What would fault a real chip ends the emulator. It only logs SEV, so that is done here. */
  #watchLog() {
    /** @type {(part: string, message: string) => void} */
    const fail = (part, message) => {
      throw new Error(`${part}: ${message}, at ${this.mcu.core.PC.toString(16)}`);
    };
    this.mcu.logger = {
      debug() {},
      info: (_, message) => {
        if (message === 'SEV') this.mcu.core.eventRegistered = true;
      },
      warn(part, message) {
        if (/invalid memory|undefined address|instruction/i.test(message)) fail(part, message);
      },
      error: fail,
    };
  }

  /** The flash's id is read with command 0x4B straight through the SSI, and not through the ROM. */
  #answerUniqueId() {
    const DATA = 0x60;
    const ssi = this.mcu.peripherals[0x18000];
    const [read, write] = [ssi.readUint32.bind(ssi), ssi.writeUint32.bind(ssi)];
    /** @type {number[]} */
    let answer = [];
    ssi.readUint32 = (offset) => (offset === DATA ? answer.shift() : undefined) ?? read(offset);
    ssi.writeUint32 = (offset, value) => {
      if (offset === DATA && (value & 0xff) === 0x4b) answer = [0, 0, 0, 0, ...UNIQUE_ID];
      else write(offset, value);
    };
  }

  /**
   * The watchdog's reason and scratch registers outlast all but a power cut and the RUN pin. The
   * boot ROM leaves its bootloader through the watchdog, and clears scratch register 4 to do so.
   * @param {Chip | undefined} before @param {boolean} wasInBootloader
   */
  #recallReset(before, wasInBootloader) {
    const [REASON, SCRATCH, TIMER] = [0x08, 0x0c, 1];
    const watchdog = this.mcu.peripherals[WATCHDOG];
    const last = before?.ended === 'button' ? undefined : before?.mcu.peripherals[WATCHDOG];
    Object.assign(watchdog, { reason: wasInBootloader ? TIMER : (last?.readUint32(REASON) ?? 0) });
    for (let index = 0; index < 8; index++) {
      const offset = SCRATCH + 4 * index;
      if (last && !(wasInBootloader && index === 4)) watchdog.writeUint32(offset, last.readUint32(offset));
    }
  }

  #watchResets() {
    const RESET_CONTROL = 0xd0c;
    const watchdog = this.mcu.peripherals[WATCHDOG];
    Object.assign(watchdog, {
      onWatchdogTrigger: () => {
        this.ended = 'watchdog';
        // Left on, it would fire again at the same instant for ever.
        watchdog.writeUint32(0, 0);
      },
    });
    const { ppb } = this.mcu;
    const write = ppb.writeUint32.bind(ppb);
    ppb.writeUint32 = (offset, value) => {
      if (offset === RESET_CONTROL && value & 4) this.ended = 'reset';
      else write(offset, value);
    };
  }
}
