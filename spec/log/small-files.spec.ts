import { appendFileSync, copyFileSync, mkdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { filesIn, fill, flip, range, refusal, seqs } from "../support/stores.js";
import { diskWithBadSectors, ENCRYPTED, fillBlocks, quietStore } from "./support.js";

const CONFIG = { maxMessages: 1000 };
const LIVE = [...range(3, 6), ...range(8, 26)];
const HARMS = {
  "with a bad byte": (path) => flip(path, 40),
  "with a bad end": (path) => flip(path, -3),
  "cut short": (path) => truncateSync(path, 30),
  emptied: (path) => truncateSync(path, 0),
  grown: (path) => appendFileSync(path, "more"),
};

async function lived(options = {}, disk = undefined) {
  const fixture = await quietStore(options, CONFIG, disk);
  await fillBlocks(fixture.stream, 2, 10);
  await fixture.stream.purge({ beforeSeq: 3 });
  await fixture.stream.delete(7);
  await fill(fixture.stream, 5);
  await fixture.stream.append("s.6", "once", { id: "x" });
  return fixture;
}

async function expectWhole(stream) {
  expect([await seqs(stream), stream.config]).toEqual([LIVE, CONFIG]);
  expect(await stream.append("s.6", "twice", { id: "x" })).toEqual({ seq: 26, duplicate: true });
  expect(await stream.verify()).toEqual({ ok: true, damage: [] });
}

const FILES = [
  "streams/S/checkpoint",
  "streams/S/meta.json",
  "streams/S/meta.json.copy",
  "store.json",
  "store.json.copy",
];

describe.each(FILES)("%s", (name) => {
  it.each([
    ["plain", {}],
    ["encrypted", ENCRYPTED],
  ])("is made anew when it is damaged or missing, %s", async (_, options) => {
    const fixture = await lived(options);
    const file = join(fixture.dir, name);
    for (const [kind, harm] of Object.entries(HARMS)) {
      fixture.events.length = 0;
      await expectWhole(await fixture.reopen(() => harm(file)));
      expect(fixture.events, kind).toMatchObject([{ type: "healed", file }]);
    }
    await expectWhole(await fixture.reopen(() => rmSync(file)));
  });

  it("does not keep the store shut when its sector cannot be read", async () => {
    const disk = diskWithBadSectors();
    const fixture = await lived({}, disk);
    expect(await seqs(await fixture.reopen(() => disk.bad.set(join(fixture.dir, name), [0])))).toEqual(LIVE);
  });
});

describe("meta.json", () => {
  const loseBoth = (fixture) => () => ["meta.json", "meta.json.copy"].map((name) => rmSync(fixture.streamPath(name)));

  it("lost with its copy costs the config, which is reported until it is set again", async () => {
    const fixture = await lived(ENCRYPTED);
    const { id } = fixture.stream;
    await fixture.reopen(loseBoth(fixture));
    const stream = await fixture.reopen();
    expect([stream.id, stream.config, await seqs(stream)]).toEqual([id, {}, LIVE]);
    expect(fixture.eventsOf("damage")).toHaveLength(2);
    expect((await stream.verify()).damage).toMatchObject([{ file: fixture.streamPath("meta.json"), healable: false }]);
    await stream.update(CONFIG);
    await expectWhole(await fixture.reopen());
  });

  it("edited by hand is put back, since a wrong limit would remove messages", async () => {
    const fixture = await lived();
    const path = fixture.streamPath("meta.json");
    await expectWhole(await fixture.reopen(() => writeFileSync(path, readFileSync(path, "utf8").replace("1000", "1"))));
  });

  it("of another stream is not believed over the copy and the blocks", async () => {
    const fixture = await lived();
    await fixture.store.stream("OTHER");
    const other = join(fixture.dir, "streams", "OTHER", "meta.json");
    await expectWhole(await fixture.reopen(() => copyFileSync(other, fixture.streamPath("meta.json"))));
  });
});

describe("a store", () => {
  it("that has lost store.json and its copy is refused and left alone", async () => {
    const fixture = await lived(ENCRYPTED);
    await fixture.store.close();
    for (const name of ["store.json", "store.json.copy"]) rmSync(join(fixture.dir, name));
    const before = filesIn(fixture.dir);
    await refusal(fixture.open(), "CORRUPT");
    expect(filesIn(fixture.dir)).toEqual(before);
  });

  it("serves its other streams when one has nothing left, and can delete that one", async () => {
    const fixture = await lived();
    await expectWhole(await fixture.reopen(() => mkdirSync(join(fixture.dir, "streams", "RUIN"))));
    await refusal(fixture.store.stream("RUIN"), "CORRUPT");
    expect(await fixture.store.deleteStream("RUIN")).toBe(true);
    expect((await fixture.store.usage()).streams.map(({ name }) => name)).toEqual(["S"]);
  });
});
