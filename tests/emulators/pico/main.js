// An emulated Pico:  node main.js FOLDER [SOCKET]
//
//   FOLDER/flash   the flash chip
//   FOLDER/port    a socket for the USB serial port; it is closed while the board is off the bus
//   FOLDER/drive/  the bootloader's drive, while the board is in its bootloader
//
// With SOCKET, that of a QEMU guest's `usb-redir` device, the port and the drive are in the guest.
//
// Each line on standard input is one of `ORDERS`, and is answered by a line of JSON. Emulated time
// follows the real clock while the processor sleeps, so an idle board costs nothing.

import fs from 'node:fs';
import path from 'node:path';
import { performance } from 'node:perf_hooks';
import process from 'node:process';
import readline from 'node:readline';
import { clearTimeout, setTimeout } from 'node:timers';
import timers from 'node:timers/promises';

import { Chip } from './chip.js';
import { Controller } from './controller.js';
import { Drive, INFO_FILE } from './drive.js';
import { Fan } from './fan.js';
import { Flash } from './flash.js';
import { Lm75 } from './lm75.js';
import { guestAt } from './redirect.js';
import { SerialHost } from './serial.js';

const BATCH_INSTRUCTIONS = 20_000;
const PATIENCE_MS = 120_000;
/** How long the boot ROM's drive stays after the last block of a file. */
const LINGER_MS = 500;

const [folder, guestPath] = process.argv.slice(2);
const [flashPath, portPath, drivePath] = ['flash', 'port', 'drive'].map((name) => path.join(folder, name));
const flash = new Flash(flashPath);
const sensor = new Lm75();
const fan = new Fan();
const serial = new SerialHost(portPath);
const plugIn = guestPath ? guestAt(guestPath) : serial.plugIn;
/** The run in progress; there is none in the bootloader. @type {Controller | undefined} */
let board;
let wake = () => {};
/** Emulated time when the order `heat-in-erase` took effect. */
let heatedAtMs = NaN;
/** How often the board has come onto the bus. */
let attachments = 0;
/** The length of each press of the host's button. @type {number[]} */
const pressesMs = [];

/** @type {Record<string, (argument: number) => unknown>} */
const ORDERS = {
  brake: () => board?.chip.isBraking ?? false,
  braked: () => typeof board?.chip.brakedAtMs === 'number',
  usb: () => until(() => serial.identity),
  attachments: () => attachments,
  temperature: (millidegrees) => (sensor.millidegrees = millidegrees),
  stuck: (stuck) => (sensor.stuck = stuck === 1),
  'block-fan': (blocked) => (fan.blocked = blocked === 1),
  fan: () => fan.drive,
  presses: () => pressesMs,
  async pass(ms) {
    const { clock } = (await until(() => board)).chip;
    const untilMicros = clock.micros + ms * 1000;
    return until(() => clock.micros >= untilMicros);
  },
  'hang-usb': async () => ((await until(() => board)).hangsInNextPacket = true),
  'busy-bus': async (resets) => ((await until(() => board)).busyResets = resets),
  'reset-in-transfer': async () => (await until(() => board)).resetInTransfer(),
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
    return (await until(() => board !== before && serial.identity && board)).chip.brakedAtMs;
  },
  async button() {
    (await until(() => board)).chip.ended = 'button';
    return until(() => !board);
  },
};

/** @template T @param {() => T | false | undefined} attempt @returns {Promise<T>} */
async function until(attempt, patienceMs = PATIENCE_MS) {
  const deadline = performance.now() + patienceMs;
  while (performance.now() < deadline) {
    const result = attempt();
    if (result) return result;
    await timers.setTimeout(10);
  }
  throw new Error(`gave up waiting for ${attempt}`);
}

async function bootloaderInFolder() {
  fs.mkdirSync(drivePath);
  fs.writeFileSync(path.join(drivePath, 'INFO_UF2.TXT'), INFO_FILE);
  const loads = (/** @type {string} */ name) =>
    name.endsWith('.uf2') && flash.load(fs.readFileSync(path.join(drivePath, name)));
  await until(() => fs.readdirSync(drivePath).some(loads));
  fs.rmSync(drivePath, { recursive: true });
}

async function bootloaderInGuest() {
  const drive = new Drive();
  const unplug = plugIn(drive);
  await until(() => flash.load(drive.file), Infinity);
  await timers.setTimeout(LINGER_MS);
  unplug();
}

/** Waits for the chip's next alarm or for input, and lets that much time pass. @param {Chip} chip */
async function sleep(chip) {
  const { clock } = chip;
  // A fan's line has an alarm for each edge, and these are too many to wait for one by one.
  const startNanos = clock.nanos;
  while (chip.isAsleep && !chip.ended && fan.drive.hertz > 0) {
    clock.tick(clock.nanosToNextAlarm);
    if (clock.nanos - startNanos >= 2e6) return timers.setTimeout(1);
  }
  if (clock.nanos > startNanos) return;
  const dueNanos = clock.nanosToNextAlarm;
  const start = performance.now();
  const isDue = await new Promise((resolve) => {
    if (dueNanos <= 1e6) return resolve(timers.setImmediate(true));
    const timer = setTimeout(resolve, dueNanos / 1e6, true);
    wake = () => {
      clearTimeout(timer);
      resolve(false);
    };
  });
  const passed = isDue ? dueNanos : (performance.now() - start) * 1e6;
  clock.tick(Math.min(passed, clock.nanosToNextAlarm));
}

/** @param {Chip} chip */
async function runUntilReset(chip) {
  sensor.attach(chip.mcu);
  fan.attach(chip.mcu);
  chip.onPress = (ms) => pressesMs.push(ms);
  const usb = (board = new Controller(chip));
  usb.onWork = () => wake();
  /** @type {(() => void) | void} */
  let unplug = undefined;
  while (!chip.ended) {
    chip.run(BATCH_INSTRUCTIONS);
    await timers.setImmediate();
    if (usb.isAttached && !unplug) [unplug, attachments] = [plugIn(usb), attachments + 1];
    if (!usb.isAttached && unplug) unplug = unplug();
    if (!usb.pump() && chip.isAsleep) await sleep(chip);
  }
  if (unplug) unplug();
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
fs.rmSync(drivePath, { force: true, recursive: true });
obey();
/** @type {Chip | undefined} */
let chip;
for (;;) {
  const isInBootloader = flash.isBlank || chip?.ended === 'bootloader' || chip?.ended === 'button';
  if (isInBootloader) await (guestPath ? bootloaderInGuest() : bootloaderInFolder());
  chip = new Chip(flash, chip, isInBootloader);
  await runUntilReset(chip);
}
