// A host that is a QEMU guest: this is the device's side of usbredir, on the socket of a
// `usb-redir` device. The guest's own kernel then enumerates the board and drives it.
//
// A packet is its type, its length and an id, then a header of its own and any data. All numbers
// are little-endian. Data toggles, suspend and bus timing are not modelled.

import { Buffer } from 'node:buffer';
import net from 'node:net';
import { clearTimeout, setTimeout } from 'node:timers';

import * as usb from './usb.js';

const [HELLO, CONNECT, RESET, INTERFACES, ENDPOINTS] = [0, 1, 3, 4, 5];
const [SET_CONFIGURATION, CONFIGURATION_STATUS] = [6, 8];
const [START_INTERRUPTS, STOP_INTERRUPTS, INTERRUPT_STATUS] = [15, 16, 17];
const [CANCEL, CONTROL, BULK] = [21, 100, 101];
const [SUCCESS, CANCELLED, STALL] = [0, 1, 4];
/** What an xHCI controller needs: device versions, packet sizes, long ids and long transfers. */
const CAPABILITIES = 0x72;
const FULL_SPEED = 1;
/** Control and bulk packets both have a header of this size. */
const HEADER_BYTES = 10;
const REDIAL_MS = 100;

/** The board keeps its power while QEMU is away, and is plugged in when it is there.
 * @param {string} path @returns {usb.Host} */
export const guestAt = (path) => (device) => {
  /** @type {net.Socket} */
  let socket;
  /** @type {NodeJS.Timeout | undefined} */
  let redial;
  const dial = () => {
    socket = net.connect(path, () => new Connection(socket, device));
    socket.on('error', () => socket.destroy());
    socket.on('close', () => (redial = setTimeout(dial, REDIAL_MS)));
  };
  dial();
  return () => {
    clearTimeout(redial);
    socket.removeAllListeners('close').destroy();
  };
};

class Connection {
  /** Ids have 4 bytes in the hellos, and 8 after them. */
  #idBytes = 4;
  #input = Buffer.alloc(0);
  /** The end of each endpoint's queue. @type {Map<number, Promise<unknown>>} */
  #queues = new Map();
  /** What cancels each transfer that has no answer yet. @type {Map<bigint, AbortController>} */
  #pending = new Map();

  /** @param {net.Socket} socket @param {usb.Device} device */
  constructor(socket, device) {
    this.socket = socket;
    this.device = device;
    const hello = Buffer.alloc(68);
    hello.write('Aliquot emulated Pico');
    hello.writeUInt32LE(CAPABILITIES, 64);
    this.#send(HELLO, 0n, hello);
    socket.on('data', (data) => this.#receive(data));
  }

  /** @param {number} type @param {bigint} id @param {Uint8Array} body */
  #send(type, id, body) {
    const header = Buffer.alloc(16);
    header.writeUInt32LE(type);
    header.writeUInt32LE(body.length, 4);
    header.writeBigUInt64LE(id, 8);
    this.socket.write(Buffer.concat([header.subarray(0, 8 + this.#idBytes), body]));
  }

  /** @param {Buffer} data */
  #receive(data) {
    this.#input = Buffer.concat([this.#input, data]);
    while (this.#input.length >= 16) {
      const [input, start] = [this.#input, 8 + this.#idBytes];
      const end = start + input.readUInt32LE(4);
      if (input.length < end) return;
      this.#input = input.subarray(end);
      this.#take(input.readUInt32LE(0), input.readBigUInt64LE(8), input.subarray(start, end));
    }
  }

  /** @param {number} type @param {bigint} id @param {Buffer} body */
  #take(type, id, body) {
    switch (type) {
      case HELLO:
        this.#idBytes = 8;
        return this.#connect();
      case RESET:
        this.#pending.forEach((transfer) => transfer.abort());
        // A control transfer runs to its end, as it would long since have done on a real bus.
        this.#queues = new Map([...this.#queues].filter(([endpoint]) => endpoint === 0));
        return this.#enqueue(0, () => this.device.reset());
      case SET_CONFIGURATION:
        return this.#enqueue(0, async () => {
          const done = await this.device.control(usb.setupPacket(0, usb.SET_CONFIGURATION, body[0], 0, 0));
          this.#send(CONFIGURATION_STATUS, id, Buffer.of(done ? SUCCESS : STALL, body[0]));
        });
      // The firmware never sends on its interrupt endpoint.
      case START_INTERRUPTS:
      case STOP_INTERRUPTS:
        return this.#send(INTERRUPT_STATUS, id, Buffer.of(SUCCESS, body[0]));
      case CANCEL:
        return this.#pending.get(id)?.abort();
      case CONTROL:
      case BULK:
        return this.#transfer(type, id, Buffer.from(body.subarray(0, HEADER_BYTES)), body.subarray(HEADER_BYTES));
      default:
        throw new Error(`usbredir's packet ${type} is not modelled`);
    }
  }

  async #connect() {
    const { self, interfaces, endpoints } = await usb.enumerate(this.device);
    // Each is a table of 32 for each field.
    const [interfaceTables, endpointTables] = [Buffer.alloc(4 + 4 * 32), Buffer.alloc(5 * 32)];
    interfaceTables[0] = interfaces.length;
    interfaces.forEach((it, index) =>
      [it[2], it[5], it[6], it[7]].forEach((value, field) => (interfaceTables[4 + 32 * field + index] = value)),
    );
    endpointTables.fill(0xff, 0, 32);
    const control = [0, usb.IN].map((address) => ({ address, type: 0, size: self[7], interval: 0, of: 0 }));
    for (const { address, type, size, interval, of } of [...control, ...endpoints]) {
      const index = (address & 15) + (address & usb.IN ? 16 : 0);
      [type, interval, of].forEach((value, field) => (endpointTables[32 * field + index] = value));
      endpointTables.writeUInt16LE(size, 3 * 32 + 2 * index);
    }
    this.#send(INTERFACES, 0n, interfaceTables);
    this.#send(ENDPOINTS, 0n, endpointTables);
    this.#send(CONNECT, 0n, Buffer.of(FULL_SPEED, ...self.subarray(4, 7), ...self.subarray(8, 14)));
  }

  /**
   * The answer is the same header with a status and the length that moved, then any data.
   * @param {number} type @param {bigint} id @param {Buffer} header @param {Buffer} data
   */
  #transfer(type, id, header, data) {
    const [endpoint, isControl] = [header[0], type === CONTROL];
    const answer = (/** @type {number} */ status, /** @type {Buffer} */ moved = Buffer.alloc(0)) => {
      this.#pending.delete(id);
      header[isControl ? 3 : 1] = status;
      if (!isControl) header.writeUInt16LE(moved.length >> 16, 8);
      header.writeUInt16LE(moved.length & 0xffff, isControl ? 8 : 2);
      this.#send(type, id, endpoint & usb.IN ? Buffer.concat([header, moved]) : header);
    };
    const transfer = new AbortController();
    const { signal } = transfer;
    signal.onabort = () => answer(CANCELLED);
    this.#pending.set(id, transfer);
    const sent = endpoint & usb.IN ? undefined : data;
    const length = header.readUInt16LE(2) + (header.readUInt16LE(8) << 16);
    this.#enqueue(isControl ? 0 : endpoint, async () => {
      if (signal.aborted) return;
      const moved = await (isControl
        ? this.device.control(Buffer.of(header[2], header[1], ...header.subarray(4)), sent)
        : this.device.transfer({ endpoint, length, data: sent, signal }));
      if (signal.aborted) return;
      if (moved) answer(SUCCESS, sent ?? moved);
      else answer(STALL);
    });
  }

  /** @param {number} endpoint @param {() => Promise<unknown>} work */
  #enqueue(endpoint, work) {
    this.#queues.set(endpoint, (this.#queues.get(endpoint) ?? Promise.resolve()).then(work));
  }
}
