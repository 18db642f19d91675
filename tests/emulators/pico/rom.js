// A stand-in for the RP2040's boot ROM, which rp2040js does not include.
//
// It holds no code. When the program counter enters it, `callRom` does the work and returns. A
// function's made-up address is its position in `FUNCTIONS`.

import { SECTOR_BYTES } from './flash.js';

/** @typedef {import('./chip.js').Chip} Chip */

export const ROM_END = 0x4000;
const LOOK_UP = 0x100;
const FIRST_FUNCTION = 0x200;
/** The longest that a W25Q16 may take to erase a sector. */
const ERASE_MS = 400;

const nothing = () => {};

/** @type {Record<string, (chip: Chip, registers: Uint32Array) => void>} */
const FUNCTIONS = {
  IF: nothing, // connect the flash
  EX: nothing, // leave execute-in-place
  FC: nothing, // flush the cache
  CX: nothing, // enter execute-in-place
  C4(chip, [to, from, length]) {
    chip.read(from, length).forEach((byte, index) => chip.mcu.writeUint8(to + index, byte));
  },
  RE(chip, [offset, length]) {
    chip.onErase();
    chip.stall((ERASE_MS * length) / SECTOR_BYTES);
    chip.flash.erase(offset, length);
  },
  RP(chip, [offset, from, length]) {
    chip.flash.program(offset, chip.read(from, length));
  },
  UB(chip) {
    chip.ended = 'bootloader';
  },
};
const CODES = Object.keys(FUNCTIONS);

/** Writes the header: the magic, two table pointers that nothing follows, and the look-up routine.
 * @param {Uint32Array} rom */
export function installRom(rom) {
  rom[0x10 / 4] = 0x0201754d;
  rom[0x18 / 4] = LOOK_UP | 1;
}

/** @param {Chip} chip */
export function callRom(chip) {
  const { core } = chip.mcu;
  const { registers } = core;
  if (core.PC === LOOK_UP) {
    const code = String.fromCharCode(registers[1] & 0xff, registers[1] >> 8);
    if (!CODES.includes(code)) throw new Error(`the stand-in ROM has no function ${code}`);
    registers[0] = (FIRST_FUNCTION + 4 * CODES.indexOf(code)) | 1;
  } else {
    const code = CODES[(core.PC - FIRST_FUNCTION) / 4];
    if (!code) throw new Error(`a jump to ${core.PC.toString(16)} from ${core.LR.toString(16)}`);
    FUNCTIONS[code](chip, registers);
  }
  core.PC = core.LR & ~1;
}
