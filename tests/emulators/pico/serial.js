// A host of the harness's own, which offers the board's CDC serial port as a socket.

import net from 'node:net';

import * as usb from './usb.js';

/** Like Linux, it hands data on at a short packet or when this much has come. */
const READ_BYTES = 2 * usb.PACKET_BYTES;

export class SerialHost {
  /** What the device said of itself, once it is enumerated. @type {object | undefined} */
  identity;

  /** @param {string} path the socket, which is closed while the board is off the bus */
  constructor(path) {
    this.path = path;
  }

  /** @type {usb.Host} */
  plugIn = (device) => {
    const unplugged = new AbortController();
    this.#serve(device, unplugged.signal);
    return () => {
      this.identity = undefined;
      unplugged.abort();
    };
  };

  /** Serves one client at a time. @param {usb.Device} device @param {AbortSignal} signal */
  async #serve(device, signal) {
    const { self, endpoints } = await usb.enumerate(device);
    const string = async (/** @type {number} */ index) =>
      (await usb.descriptor(device, usb.STRING, index))?.toString('utf16le', 2);
    const identity = {
      vendor: self.readUInt16LE(8),
      product_id: self.readUInt16LE(10),
      product: await string(self[15]),
      serial: await string(self[16]),
      has_high_speed: (await usb.descriptor(device, usb.QUALIFIER)) !== null,
    };
    await device.control(usb.setupPacket(0, usb.SET_CONFIGURATION, 1, 0, 0));
    const bulk = endpoints.filter(({ type }) => type === usb.BULK).map(({ address }) => address);
    const [toDevice, fromDevice] = [Math.min(...bulk), Math.max(...bulk)];

    /** @type {net.Socket | undefined} */
    let client;
    /** @type {Promise<unknown>} */
    let written = Promise.resolve();
    /** Like Linux, it raises DTR and RTS while the port is open. @param {boolean} isOpen */
    const setLines = (isOpen) => {
      written = written.then(() => device.control(usb.setupPacket(0x21, 0x22, isOpen ? 3 : 0, 0, 0)));
    };
    const server = net.createServer((socket) => {
      client?.destroy();
      client = socket;
      setLines(true);
      socket.on('close', () => client === socket && !signal.aborted && setLines(false));
      socket.on('error', () => socket.destroy());
      socket.on('data', (data) => {
        written = written.then(() => device.transfer({ endpoint: toDevice, length: data.length, data }));
      });
    });
    server.listen({ path: this.path, signal }, () => (this.identity = identity));
    signal.addEventListener('abort', () => client?.destroy());
    while (!signal.aborted) {
      const data = await device.transfer({ endpoint: fromDevice, length: READ_BYTES, signal });
      if (data?.length) client?.write(data);
    }
  }
}
