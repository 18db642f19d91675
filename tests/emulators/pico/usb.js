// The host's end of the USB cable: enumeration, then a CDC serial port.

import { Buffer } from 'node:buffer';

const PACKET_BYTES = 64;
const AVAILABLE = 0x400;
const [DEVICE, CONFIGURATION, STRING, ENDPOINT] = [1, 2, 3, 5];
const BULK = 2;

export class UsbHost {
  /** What the device said of itself, once it is enumerated. @type {object | undefined} */
  identity;
  /** @type {(data: Uint8Array) => void} */
  onData = () => {};
  /** @type {(packet: Uint8Array) => void} */
  #onControlPacket = () => {};
  #toDevice = Buffer.alloc(0);
  #fromDevice = Buffer.alloc(0);
  #outEndpoint = 0;
  /** The OUT endpoints that the device has armed. @type {Set<number>} */
  #armed = new Set();

  /** @param {import('./chip.js').Chip} chip */
  constructor(chip) {
    this.chip = chip;
    this.usb = chip.mcu.usbCtrl;
    this.usb.onUSBEnabled = () => this.usb.resetDevice();
    this.usb.onResetReceived = () => {
      this.usb.onResetReceived = undefined;
      this.#enumerate();
    };
    this.usb.onEndpointWrite = (endpoint, packet) =>
      endpoint === 0 ? this.#onControlPacket(packet) : this.#collect(packet);
    this.usb.onEndpointRead = (endpoint) => {
      if (endpoint === 0) return;
      // rp2040js marks the buffer as used when it is armed. The chip does so when it is filled.
      this.#setAvailable(endpoint, true);
      this.#armed.add(endpoint);
    };
  }

  /** @param {Buffer} data */
  send(data) {
    this.#toDevice = Buffer.concat([this.#toDevice, data]);
  }

  /** Hands the device its next packet, if it is ready for one. Call it between instructions. */
  pump() {
    if (!this.#toDevice.length || !this.#armed.delete(this.#outEndpoint)) return;
    this.#setAvailable(this.#outEndpoint, false);
    this.usb.endpointReadDone(this.#outEndpoint, this.#toDevice.subarray(0, PACKET_BYTES), 0);
    this.#toDevice = this.#toDevice.subarray(PACKET_BYTES);
    this.chip.clock.tick(0);
  }

  /** Like Linux, hands data on at a short packet or when 128 bytes have come.
   * @param {Uint8Array} packet */
  #collect(packet) {
    this.#fromDevice = Buffer.concat([this.#fromDevice, packet]);
    if (packet.length === PACKET_BYTES && this.#fromDevice.length < 2 * PACKET_BYTES) return;
    this.onData(this.#fromDevice);
    this.#fromDevice = Buffer.alloc(0);
  }

  /** @param {number} endpoint @param {boolean} available */
  #setAvailable(endpoint, available) {
    const memory = this.chip.mcu.usbDPRAMView;
    const offset = 0x84 + 8 * endpoint;
    const others = memory.getUint32(offset, true) & ~AVAILABLE;
    memory.setUint32(offset, available ? others | AVAILABLE : others, true);
  }

  async #enumerate() {
    await this.#control(0x00, 5, 1, 0); // set the address
    const device = await this.#descriptor(DEVICE, 0);
    const configuration = await this.#descriptor(CONFIGURATION, 0);
    for (let at = 0; at < configuration.length; at += configuration[at]) {
      const [, kind, address, type] = configuration.subarray(at);
      if (kind === ENDPOINT && type === BULK && address < 0x80) this.#outEndpoint = address;
    }
    const product = await this.#string(device[15]);
    const serial = await this.#string(device[16]);
    await this.#control(0x00, 9, 1, 0); // set the configuration
    await this.#control(0x21, 0x22, 3, 0); // raise DTR and RTS
    const [vendor, product_id] = [device.readUInt16LE(8), device.readUInt16LE(10)];
    this.identity = { vendor, product_id, product, serial };
  }

  /** @param {number} index */
  async #string(index) {
    return (await this.#descriptor(STRING, index)).toString('utf16le', 2);
  }

  /** @param {number} kind @param {number} index */
  #descriptor(kind, index) {
    return this.#control(0x80, 6, (kind << 8) | index, 255);
  }

  /**
   * One control transfer, a millisecond from now. It ends with the device's short packet.
   * @param {number} type @param {number} request @param {number} value @param {number} length
   * @returns {Promise<Buffer>}
   */
  #control(type, request, value, length) {
    const setup = Uint8Array.of(type, request, value & 0xff, value >> 8, 0, 0, length, 0);
    this.chip.clock.createAlarm(() => this.usb.sendSetupPacket(setup)).schedule(1e6);
    return new Promise((resolve) => {
      /** @type {Uint8Array[]} */
      const packets = [];
      this.#onControlPacket = (packet) => {
        packets.push(packet);
        if (packet.length < PACKET_BYTES) resolve(Buffer.concat(packets));
      };
    });
  }
}
