import { readFileSync, writeFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { Random } from "../../support/random.js";
import { sample, sized } from "../../support/scale.js";
import { SimulatedDisk } from "../../support/simulated-disk.js";
import { openOn } from "../../support/simulated-store.js";
import { collect, fill, flip, range, seqs } from "../../support/stores.js";
import {
  diskWithBadSectors,
  ENCRYPTED,
  fillBlocks,
  isFilled,
  PAGE,
  quietStore,
  reopenUnclean,
  zero,
} from "../support.js";

const [COUNT, LENGTH] = [300, 250];

/** Each changes a page in place. */
const FAULTS = {
  bit(page, random) {
    page[random.below(PAGE)] ^= 1 << random.below(8);
  },
  sector: (page, random) => page.subarray(512 * random.below(8)).fill(0xa5, 0, 512),
  zeros: (page) => page.fill(0),
  ones: (page) => page.fill(0xff),
  noise: (page, random) => page.set(page.map(() => random.below(256))),
  misdirected: (page, random, file) => file.copy(page, 0, PAGE * random.below(file.length / PAGE)),
};

async function overwrite(disk, path, bytes) {
  const file = await disk.open(path, "create");
  await file.write(bytes, 0);
  await file.close();
}

describe("faults of a single page", () => {
  it.each(
    sample([
      ["s2", { compression: "s2" }, 1],
      ["no compression", { compression: "none" }, 2],
      ["lz4", { compression: "lz4" }, 3],
      ["s2, encrypted", ENCRYPTED, 4],
    ]),
  )("are all healed by a read, byte for byte, with %s", async (_, options, seed) => {
    const [disk, random] = [new SimulatedDisk({ seed }), new Random(seed)];
    const [path, checkpoint] = ["/store/streams/S/msgs/1.blk", "/store/streams/S/checkpoint"];
    const first = await openOn(disk, options);
    await fillBlocks(first.stream, 1, COUNT, LENGTH);
    await first.store.close();
    const sound = disk.snapshot().get(path);

    for (let healed = 0; healed < sized(60, 250); ) {
      const [at, kind] = [healed % (sound.length / PAGE), random.pick(Object.keys(FAULTS))];
      const file = Buffer.from(sound);
      FAULTS[kind](file.subarray(at * PAGE, (at + 1) * PAGE), random, sound);
      if (file.equals(sound)) continue;
      await overwrite(disk, path, file);
      if (random.chance(0.5)) await disk.unlink(checkpoint);
      const { store, stream, events } = await openOn(disk, options);
      const messages = await collect(stream.read());
      await store.close();
      const fault = `seed ${seed}, fault ${healed++}: ${kind} in page ${at}`;
      expect(messages.filter((message) => isFilled(message, LENGTH)).length, fault).toBe(COUNT);
      expect(events, fault).toEqual([{ type: "healed", stream: "S", file: path }]);
      expect(disk.snapshot("/store/streams/S/msgs").get(path).equals(sound), fault).toBe(true);
    }
  });
});

describe("a bad page", () => {
  async function sealed(disk = undefined) {
    const fixture = await quietStore({ cacheBytes: 0 }, {}, disk);
    await fillBlocks(fixture.stream, 1, COUNT, LENGTH);
    await fill(fixture.stream, 1);
    return { fixture, path: fixture.blockPath(1), sound: readFileSync(fixture.blockPath(1)) };
  }
  const ALL = range(1, COUNT + 1);

  it("is found by verify, which changes nothing, and mended by repair", async () => {
    const { fixture, path, sound } = await sealed();
    for (const offset of [0, 5 * PAGE, sound.length - PAGE - 1, sound.length - 1]) {
      flip(path, offset);
      const damaged = readFileSync(path);
      expect(await fixture.stream.verify()).toMatchObject({ ok: false, damage: [{ file: path, healable: true }] });
      expect(readFileSync(path).equals(damaged)).toBe(true);
      expect(await fixture.stream.repair()).toEqual({ lost: [] });
      expect(readFileSync(path).equals(sound)).toBe(true);
      expect((await fixture.stream.verify()).ok).toBe(true);
    }
  });

  it("is read through by a read-only store, which leaves the file as it is", async () => {
    const { fixture, path, sound } = await sealed();
    expect(await seqs(await fixture.reopen(() => zero(path, PAGE), { readOnly: true }))).toEqual(ALL);
    expect(readFileSync(path).equals(sound)).toBe(false);
  });

  it("is healed for many readers at once, again and again", async () => {
    const { fixture, path, sound } = await sealed();
    for (let page = 0; page < 5; page++) {
      zero(path, page * PAGE);
      const found = await Promise.all(ALL.slice(0, 50).map((seq) => fixture.stream.get(seq)));
      expect(found.map(({ seq }) => seq)).toEqual(ALL.slice(0, 50));
      await fixture.stream.usage();
      expect(readFileSync(path).equals(sound)).toBe(true);
    }
  });

  it("is healed before its block is rewritten", async () => {
    const { fixture, path } = await sealed();
    await fixture.stream.delete(COUNT);
    zero(path, PAGE);
    await fixture.stream.reclaim();
    expect(await seqs(await reopenUnclean(fixture))).toEqual(ALL.filter((seq) => seq !== COUNT));
  });

  it("is healed though an earlier read of the block failed for a moment", async () => {
    const disk = diskWithBadSectors();
    const { fixture, path, sound } = await sealed(disk);
    disk.bad.set(path, { some: () => disk.bad.delete(path) });
    expect(await seqs(fixture.stream)).toEqual(ALL);
    writeFileSync(path, Buffer.from(sound).fill(0, PAGE, 2 * PAGE));
    expect(await seqs(fixture.stream)).toEqual(ALL);
  });

  it.each([
    ["a chunk", 5],
    ["the header", 0],
  ])("that the disk refuses to read, in %s, is healed too", async (_, page) => {
    const disk = diskWithBadSectors();
    const { fixture, path, sound } = await sealed(disk);
    expect(await seqs(await reopenUnclean(fixture, () => disk.bad.set(path, [page])))).toEqual(ALL);
    await fixture.store.close();
    expect([disk.bad.size, readFileSync(path).equals(sound)]).toEqual([0, true]);
  });
});
