// The Pico's flash chip, kept in a file so that it outlasts the process.

import { Buffer } from 'node:buffer';
import fs from 'node:fs';

export const FLASH_START = 0x1000_0000;
export const SECTOR_BYTES = 4096;
const PAGE_BYTES = 256;
const CHIP_BYTES = 2 * 1024 * 1024;

export class Flash {
  /** @param {string} path */
  constructor(path) {
    if (!fs.existsSync(path)) fs.writeFileSync(path, Buffer.alloc(CHIP_BYTES, 0xff));
    /** @type {Uint8Array} */
    this.bytes = fs.readFileSync(path);
    this.file = fs.openSync(path, 'r+');
  }

  /** Moves the contents into a new chip's address space. @param {Uint8Array} memory */
  mapInto(memory) {
    memory.set(this.bytes);
    this.bytes = memory.subarray(0, CHIP_BYTES);
  }

  get isBlank() {
    return this.bytes.subarray(0, PAGE_BYTES).every((byte) => byte === 0xff);
  }

  /** @param {number} offset @param {number} length */
  erase(offset, length) {
    this.#change(offset, length, SECTOR_BYTES, (cells) => cells.fill(0xff));
  }

  /** Programming can only clear bits. @param {number} offset @param {Uint8Array} data */
  program(offset, data) {
    this.#change(offset, data.length, PAGE_BYTES, (cells) =>
      data.forEach((byte, index) => (cells[index] &= byte)),
    );
  }

  /**
   * Writes a UF2 file as the bootloader does, erasing only the sectors that it touches.
   * @param {Buffer} file
   * @returns {boolean} false, with nothing written, if the file is not all there yet
   */
  load(file) {
    if (file.length < 512 || file.length !== 512 * file.readUInt32LE(24)) return false;
    for (let at = 0; at < file.length; at += 512) {
      const offset = file.readUInt32LE(at + 12) - FLASH_START;
      if (offset % SECTOR_BYTES === 0) this.erase(offset, SECTOR_BYTES);
      this.program(offset, file.subarray(at + 32, at + 32 + file.readUInt32LE(at + 16)));
    }
    return true;
  }

  /**
   * @param {number} offset @param {number} length @param {number} unit
   * @param {(cells: Uint8Array) => void} edit
   */
  #change(offset, length, unit, edit) {
    if (offset % unit || length % unit || offset < 0 || offset + length > CHIP_BYTES) {
      throw new Error(`the flash cannot change ${length} bytes at ${offset}`);
    }
    const cells = this.bytes.subarray(offset, offset + length);
    edit(cells);
    fs.writeSync(this.file, cells, 0, length, offset);
  }
}
