import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { expect } from "vitest";
import { nodeDisk } from "../../lib/disk/node-disk.js";
import { SimulatedClock } from "../support/simulated-clock.js";
import { systemError } from "../support/simulated-volume.js";
import { alter, collect, filesIn, fill, noisy, range, testStore } from "../support/stores.js";

export const PAGE = 4096;
export const ENCRYPTED = { encryption: { key: new Uint8Array(32).fill(7) } };

/** Real files without the wait for a sync, which no test of damage depends on. */
export const quickDisk = {
  ...nodeDisk,
  syncFolder: async () => {},
  open: async (path, mode) => Object.assign(await nodeDisk.open(path, mode), { sync: async () => {} }),
};

/** A store on real files whose timers never fire, so that only the test decides what is on disk. */
export const quietStore = (options = {}, config = {}, disk = quickDisk) =>
  testStore(options, config, { disk, clock: new SimulatedClock() });

/** Seals `blocks` blocks of `count` messages each. */
export async function fillBlocks(stream, blocks, count, length = 100) {
  for (let block = 0; block < blocks; block++) {
    await fill(stream, count, { length });
    await stream.seal();
  }
}

/** Appends messages as `fill` does, each in a synced frame of its own. */
export async function fillFrames(stream, count) {
  for (let frame = 0; frame < count; frame++) await fill(stream, 1);
}

export function putBack(fixture, files) {
  rmSync(fixture.streamPath(), { recursive: true });
  for (const [path, bytes] of files) {
    mkdirSync(dirname(fixture.streamPath(path)), { recursive: true });
    writeFileSync(fixture.streamPath(path), bytes);
  }
}

/** Opens the stream's files as a kill would have left them had no checkpoint been written yet. */
export async function reopenUnclean(fixture, meanwhile = () => {}, options = {}) {
  await fixture.stream.usage();
  const files = filesIn(fixture.streamPath());
  files.delete("checkpoint");
  return fixture.reopen(() => {
    putBack(fixture, files);
    meanwhile();
  }, options);
}

export const zero = (path, offset, length = PAGE) =>
  alter(path, (bytes) => bytes.fill(0, offset, Math.min(bytes.length, offset + length)));

export const covered = (damage) =>
  damage.flatMap(({ firstSeq, lastSeq }) => (firstSeq === undefined ? [] : range(firstSeq, lastSeq)));

const payloads = new Map();

/** Whether a message is as `fill` wrote it. */
export function isFilled({ seq, subject, data }, length = 100) {
  const key = `${seq} ${length}`;
  if (!payloads.has(key)) payloads.set(key, Buffer.from(noisy(seq, length)));
  return subject === `s.${seq % 10}` && payloads.get(key).equals(data);
}

/** Reads past any damage. Checks that what comes is what `fill` wrote, and that the totals count just that. */
export async function salvage(stream, length = 100) {
  const damage = [];
  const messages = await collect(stream.read({ onDamage: (each) => damage.push(each) }));
  expect(messages.filter((message) => !isFilled(message, length))).toEqual([]);
  expect((await stream.state()).messages).toBe(messages.length);
  return { read: messages.map(({ seq }) => seq), lost: covered(damage), damage };
}

/** The real disk, on which reads that touch a page in `bad` fail until the file is replaced. */
export function diskWithBadSectors() {
  const bad = new Map();
  return {
    ...quickDisk,
    bad,
    readClosedNow: (path, ...rest) => (bad.has(path) ? undefined : nodeDisk.readClosedNow(path, ...rest)),
    async rename(from, to) {
      await nodeDisk.rename(from, to);
      bad.delete(to);
    },
    async open(path, mode) {
      const file = await quickDisk.open(path, mode);
      const read = file.read.bind(file);
      file.read = async (into, position) => {
        const hit = bad.get(path)?.some((page) => position < (page + 1) * PAGE && position + into.length > page * PAGE);
        if (hit) throw systemError("EIO", path);
        return read(into, position);
      };
      return file;
    },
  };
}
