// An emulated Pico:  node main.js FOLDER
//
//   FOLDER/flash   the flash chip
//   FOLDER/port    a socket for the USB serial port; it is closed while the board is off the bus
//   FOLDER/drive/  the bootloader's drive, while the board is in its bootloader
//
// Each line on standard input is one of `ORDERS`, and is answered by a line of JSON. Emulated time
// follows the real clock while the processor sleeps, so an idle board costs nothing.

import fs from 'node:fs';
import net from 'node:net';
import path from 'node:path';
import { performance } from 'node:perf_hooks';
import process from 'node:process';
import readline from 'node:readline';
import { clearTimeout, setTimeout } from 'node:timers';
import timers from 'node:timers/promises';

import { Chip } from './chip.js';
import { Flash } from './flash.js';
import { Lm75 } from './lm75.js';
import { UsbHost } from './usb.js';

const BATCH_INSTRUCTIONS = 20_000;
const PATIENCE_MS = 120_000;

const [flashPath, portPath, drive] = ['flash', 'port', 'drive'].map((name) =>
  path.join(process.argv[2], name),
);
const flash = new Flash(flashPath);
const sensor = new Lm75();
/** The run in progress; there is none in the bootloader. @type {UsbHost | undefined} */
let board;
let wake = () => {};
/** Emulated time when the order `heat-in-erase` took effect. */
let heatedAtMs = NaN;

/** @type {Record<string, (argument: number) => unknown>} */
const ORDERS = {
  brake: () => board?.chip.isBraking ?? false,
  usb: () => until(() => board?.identity),
  temperature: (millidegrees) => (sensor.millidegrees = millidegrees),
  stuck: (stuck) => (sensor.stuck = stuck === 1),
  async 'heat-in-erase'(millidegrees) {
    const { chip } = await until(() => board);
    chip.onErase = () => {
      chip.onErase = () => {};
      sensor.millidegrees = millidegrees;
      heatedAtMs = chip.clock.micros / 1000;
    };
    return true;
  },
  'brake-delay': async () => (await until(() => board?.chip.brakedAtMs ?? false)) - heatedAtMs,
  async hang() {
    const before = await until(() => board);
    before.chip.hung = true;
    return (await until(() => board !== before && board?.identity && board)).chip.brakedAtMs;
  },
};

/** @template T @param {() => T | false | undefined} attempt @returns {Promise<T>} */
async function until(attempt) {
  const deadline = performance.now() + PATIENCE_MS;
  while (performance.now() < deadline) {
    const result = attempt();
    if (result) return result;
    await timers.setTimeout(10);
  }
  throw new Error(`gave up waiting for ${attempt}`);
}

async function bootloader() {
  fs.mkdirSync(drive);
  fs.writeFileSync(path.join(drive, 'INFO_UF2.TXT'), 'Board-ID: RPI-RP2\n');
  const loads = (/** @type {string} */ name) =>
    name.endsWith('.uf2') && flash.load(fs.readFileSync(path.join(drive, name)));
  await until(() => fs.readdirSync(drive).some(loads));
  fs.rmSync(drive, { recursive: true });
}

/** Serves one client at a time, and returns what unplugs it. @param {UsbHost} usb */
function plugIn(usb) {
  /** @type {net.Socket | undefined} */
  let client;
  usb.onData = (data) => client?.write(data);
  const server = net.createServer((socket) => {
    client?.destroy();
    client = socket;
    socket.on('error', () => socket.destroy());
    socket.on('data', (data) => {
      usb.send(data);
      wake();
    });
  });
  server.listen(portPath);
  return () => {
    client?.destroy();
    server.close();
  };
}

/** Waits for the chip's next alarm or for input, and lets that much time pass. @param {Chip} chip */
async function sleep({ clock }) {
  const dueMs = clock.nanosToNextAlarm / 1e6;
  const start = performance.now();
  const isDue = await new Promise((resolve) => {
    if (dueMs <= 1) return resolve(timers.setImmediate(true));
    const timer = setTimeout(resolve, dueMs, true);
    wake = () => {
      clearTimeout(timer);
      resolve(false);
    };
  });
  const passed = isDue ? Infinity : (performance.now() - start) * 1e6;
  clock.tick(Math.min(passed, clock.nanosToNextAlarm));
}

/** @param {Chip} chip */
async function runUntilReset(chip) {
  sensor.attach(chip.mcu);
  const usb = (board = new UsbHost(chip));
  let unplug;
  while (!chip.ended) {
    chip.run(BATCH_INSTRUCTIONS);
    await timers.setImmediate();
    if (usb.identity) unplug ??= plugIn(usb);
    usb.pump();
    if (chip.isAsleep) await sleep(chip);
  }
  unplug?.();
  board = undefined;
}

async function obey() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [order, argument] = line.split(' ');
    process.stdout.write(`${JSON.stringify(await ORDERS[order](Number(argument)))}\n`);
  }
  process.exit();
}

fs.rmSync(portPath, { force: true });
fs.rmSync(drive, { force: true, recursive: true });
obey();
/** @type {Chip | undefined} */
let chip;
for (;;) {
  if (flash.isBlank || chip?.ended === 'bootloader') await bootloader();
  chip = new Chip(flash, chip);
  await runUntilReset(chip);
}
