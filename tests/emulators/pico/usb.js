// What USB devices and their hosts share.

import { Buffer } from 'node:buffer';

/**
 * A device on the cable. A transfer gives the bytes that moved, or null for a stall.
 * @typedef {object} Device
 * @property {() => Promise<void>} reset resets the bus, and gives the device an address
 * @property {(setup: Buffer, data?: Buffer) => Promise<Buffer | null>} control
 * @property {(transfer: Transfer) => Promise<Buffer | null>} transfer one at a time on an endpoint
 */
/** @typedef {{ endpoint: number, length: number, data?: Buffer, signal?: AbortSignal }} Transfer */
/** A host's port. It takes a device, and gives what unplugs it. @typedef {(device: Device) => () => void} Host */

export const PACKET_BYTES = 64;
/** The direction bit of an endpoint's address and of a request's type. */
export const IN = 0x80;
export const BULK = 2;
export const [SET_ADDRESS, GET_DESCRIPTOR, SET_CONFIGURATION] = [5, 6, 9];
export const [DEVICE, CONFIGURATION, STRING, INTERFACE, ENDPOINT, QUALIFIER] = [1, 2, 3, 4, 5, 6];

/** @type {(type: number, request: number, value: number, index: number, length: number) => Buffer} */
export const setupPacket = (type, request, ...words) =>
  Buffer.from([type, request, ...words.flatMap((word) => [word, word >> 8])]);

/** @param {Device} device @param {number} kind */
export function descriptor(device, kind, index = 0) {
  return device.control(setupPacket(IN, GET_DESCRIPTOR, (kind << 8) | index, 0, 255));
}

/** Resets a device, and reads the descriptors that a host cannot do without. @param {Device} device */
export async function enumerate(device) {
  await device.reset();
  const [self, all] = [await descriptor(device, DEVICE), await descriptor(device, CONFIGURATION)];
  if (!self || !all) throw new Error('the device will not describe itself');
  const [interfaces, endpoints] = /** @type {[Buffer[], Endpoint[]]} */ ([[], []]);
  for (let at = 0; at < all.length; at += all[at]) {
    const [, kind, address, type, size, , interval] = all.subarray(at);
    if (kind === INTERFACE) interfaces.push(all.subarray(at));
    if (kind === ENDPOINT) endpoints.push({ address, type, size, interval, of: interfaces.length - 1 });
  }
  return { self, interfaces, endpoints };
}

/** @typedef {{ address: number, type: number, size: number, interval: number, of: number }} Endpoint */
