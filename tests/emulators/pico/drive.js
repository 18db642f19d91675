// A stand-in for the boot ROM's USB drive: bulk-only mass storage, holding one FAT16 partition.
//
// Like the ROM, it stores no file. It picks UF2 blocks out of what is written, and drops the rest.

import { Buffer } from 'node:buffer';

import * as usb from './usb.js';

export const INFO_FILE = 'Board-ID: RPI-RP2\n';
const SECTOR = 512;
const [VOLUME_SECTORS, FAT_SECTORS, ROOT_SECTORS] = [16_384, 64, 32];
const UF2_MAGIC = 'UF2\nWQ]\x9e';
const [INQUIRY, MODE_SENSE, READ_CAPACITY, READ, WRITE] = [0x12, 0x1a, 0x25, 0x28, 0x2a];

/** @type {Record<number, Buffer>} */
const DESCRIPTORS = {
  // USB 1.1, and the id 2e8a:0003.
  [usb.DEVICE]: Buffer.of(18, usb.DEVICE, 0x10, 1, 0, 0, 0, 64, 0x8a, 0x2e, 3, 0, 0, 1, 0, 0, 0, 1),
  [usb.CONFIGURATION]: Buffer.of(
    ...[9, usb.CONFIGURATION, 32, 0, 1, 1, 0, 0x80, 250],
    ...[9, usb.INTERFACE, 0, 0, 2, 8, 6, 0x50, 0],
    ...[usb.IN | 1, 2].flatMap((address) => [7, usb.ENDPOINT, address, usb.BULK, 64, 0, 0]),
  ),
};

/** @typedef {usb.Device} Device */
/** @implements {Device} */
export class Drive {
  #disk = formatted();
  /** @type {Buffer[]} */
  #blocks = [];
  /** The data and the status of the command in progress, for the host to read. @type {Buffer[]} */
  #answers = [];
  /** How many bytes of a write are still to come. */
  #expected = 0;

  /** The UF2 blocks that have been written, in order. */
  get file() {
    return Buffer.concat(this.#blocks.filter(Boolean));
  }

  async reset() {
    [this.#answers, this.#expected] = [[], 0];
  }

  /** @param {Buffer} setup */
  async control(setup) {
    if (!(setup[0] & usb.IN)) return Buffer.alloc(0);
    // The other questions are for its status and its highest unit, and both are zero.
    const answer = setup[1] === usb.GET_DESCRIPTOR ? DESCRIPTORS[setup[3]] : Buffer.alloc(2);
    return answer?.subarray(0, setup.readUInt16LE(6)) ?? null;
  }

  /** @param {usb.Transfer} transfer */
  async transfer({ length, data }) {
    if (!data) {
      const answer = this.#answers.shift();
      if (answer && answer.length > length) this.#answers.unshift(answer.subarray(length));
      return answer?.subarray(0, length) ?? null;
    }
    if (this.#expected > 0) this.#write(data);
    else this.#obey(data);
    return data;
  }

  /** @param {Buffer} data */
  #write(data) {
    this.#expected -= data.length;
    for (let at = 0; at < data.length; at += SECTOR) {
      const block = data.subarray(at, at + SECTOR);
      if (block.toString('latin1', 0, 8) === UF2_MAGIC) this.#blocks[block.readUInt32LE(20)] = block;
    }
  }

  /** Every command succeeds, and what it does not know reads as zeros. @param {Buffer} wrapper */
  #obey(wrapper) {
    const [length, command] = [wrapper.readUInt32LE(8), wrapper.subarray(15)];
    const data = Buffer.alloc(length);
    if (command[0] === INQUIRY) data.write('\0\x80\x02\x02\x1f\0\0\0RPI     RP2             3   ', 'latin1');
    if (command[0] === MODE_SENSE) data[0] = 3;
    if (command[0] === READ_CAPACITY) data.writeBigUInt64BE((BigInt(VOLUME_SECTORS) << 32n) | BigInt(SECTOR));
    if (command[0] === READ) this.#disk.copy(data, 0, command.readUInt32BE(2) * SECTOR);
    const status = Buffer.concat([Buffer.from('USBS'), wrapper.subarray(4, 8)], 13);
    this.#expected = command[0] === WRITE ? length : 0;
    this.#answers = length > this.#expected ? [data, status] : [status];
  }
}

/** A partition table, then a volume named RPI-RP2 with INFO_UF2.TXT in its first cluster. */
function formatted() {
  const disk = Buffer.alloc((1 + VOLUME_SECTORS) * SECTOR);
  const from = (/** @type {number} */ sector) => disk.subarray(sector * SECTOR);
  const [boot, root] = [from(1), from(2 + 2 * FAT_SECTORS)];
  disk[0x1c2] = 0x0e; // FAT16
  disk.writeUInt32LE(1, 0x1c6);
  disk.writeUInt32LE(VOLUME_SECTORS, 0x1ca);
  [disk, boot].forEach((sector) => sector.writeUInt16LE(0xaa55, 510));
  boot.write('\xeb\x3c\x90MSWIN4.1', 'latin1');
  const words = { 11: SECTOR, 14: 1, 17: (ROOT_SECTORS * SECTOR) / 32, 19: VOLUME_SECTORS, 22: FAT_SECTORS };
  Object.entries(words).forEach(([at, word]) => boot.writeUInt16LE(word, Number(at)));
  // Sectors in a cluster, tables, the medium, and the sign that a label follows.
  Object.assign(boot, { 13: 1, 16: 2, 21: 0xf8, 38: 0x29 });
  boot.write('RPI-RP2    FAT16   ', 43);
  [2, 2 + FAT_SECTORS].forEach((sector) => from(sector).write('f8ffffffffff', 'hex'));
  root.write('RPI-RP2    \x08');
  root.write('INFO_UF2TXT\x01', 32);
  root.writeUInt16LE(2, 32 + 26);
  root.writeUInt32LE(INFO_FILE.length, 32 + 28);
  root.write(INFO_FILE, ROOT_SECTORS * SECTOR);
  return disk;
}
