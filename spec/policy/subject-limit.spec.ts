// `maxMessagesPerSubject` with many appends in flight, on subjects that have not been counted since the stream opened.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { FileStore } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { Random } from "../support/random.js";
import { flip, range } from "../support/stores.js";
import { KiB, Rig } from "./rig.js";

const DATA = "x".repeat(200);

async function reopenedWith(subjects: number, config) {
  const rig = await Rig.open({ blockSize: 160 * KiB, ...config });
  await Promise.all(range(1, subjects).map((n) => rig.stream.append(`s.${n}`, DATA)));
  await rig.wait();
  await rig.reopen();
  return rig;
}

it.each([
  [1, undefined],
  [2, undefined],
  [1, 1600],
])("keeps what appends one at a time would, with a limit of %s and maxMessages %s", async (limit, maxMessages) => {
  const [rig, random] = [await reopenedWith(1500, { maxMessagesPerSubject: limit, maxMessages }), new Random(limit)];
  const live = range(1, 1500).map((seq) => ({ seq, subject: `s.${seq}` }));
  const appends = range(1501, 4000).map((seq) => {
    const subject = `s.${1 + random.below(random.pick([5, 2000]))}`;
    const older = live.filter((each) => each.subject === subject);
    if (older.length === limit) live.splice(live.indexOf(older[0]), 1);
    if (live.push({ seq, subject }) > maxMessages) live.shift();
    const options = random.chance(0.005) ? { expectLastSubjectSeq: older.at(-1)?.seq ?? 0 } : undefined;
    return rig.stream.append(subject, DATA, options);
  });
  expect((await Promise.all(appends)).map(({ seq }) => seq)).toEqual(range(1501, 4000));
  expect(await rig.live()).toEqual(live.map(({ seq }) => seq));
  await rig.crash({ checkpoint: false });
  expect(await rig.live()).toEqual(live.map(({ seq }) => seq));
});

it("adds subjects and checks expectations with no read, while every subject's count is known", async () => {
  const rig = await Rig.open({ blockSize: 160 * KiB, maxMessagesPerSubject: 1 });
  const put = (n: number, expectLastSubjectSeq: number) => rig.stream.append(`s.${n}`, DATA, { expectLastSubjectSeq });
  await Promise.all(range(1, 1500).map((n) => put(n, 0)));
  await rig.stream.delete(7);
  await rig.stream.seal();
  rig.disk.intercept = ({ call }) => (call === "read" ? "EACCES" : undefined);
  await expect(put(5, 0)).rejects.toMatchObject({ code: "WRONG_LAST_SEQ", actualSeq: 5 });
  await expect(put(7, 7)).rejects.toMatchObject({ code: "WRONG_LAST_SEQ", actualSeq: 0 });
  await Promise.all([put(5, 5), put(5, 1501), put(7, 0), put(9000, 0)]);
  rig.disk.intercept = undefined;
  // After a reopening, a subject that has not been counted may well have messages.
  await rig.reopen();
  await put(9001, 0);
  await expect(put(6, 0)).rejects.toMatchObject({ code: "WRONG_LAST_SEQ", actualSeq: 6 });
  expect(await rig.live()).toEqual(range(1, 1505).filter((seq) => ![5, 7, 1501].includes(seq)));
});

it("refuses all the appends in flight if it cannot look for what they replace", async () => {
  const rig = await reopenedWith(1500, { maxMessagesPerSubject: 1 });
  // The first of the appends is trimmed alone, and needs no read once its subject has been counted.
  await rig.stream.append("s.1500", DATA);
  let faults = 1;
  rig.disk.intercept = ({ call, path }) =>
    call === "read" && path.endsWith("/1.blk") && faults-- > 0 ? "EACCES" : undefined;
  const appends = [1500, ...range(1, 600)].map((n) => rig.stream.append(`s.${n}`, DATA));
  const outcomes = (await Promise.allSettled(appends)).map(({ status }) => status);
  expect(new Set(outcomes)).toEqual(new Set(["rejected"]));
  expect(await rig.live()).toEqual([...range(1, 1499), 1501]);
});

it("judges each conditional append in flight as if it were alone", async () => {
  const [rig, random] = [await reopenedWith(1500, { maxMessagesPerSubject: 1 }), new Random(3)];
  const last = new Map(range(1, 1500).map((n) => [n, n]));
  let lastSeq = 1500;
  const [appends, expected] = [[], []];
  for (const _ of range(1, 2000)) {
    const n = 1 + random.below(random.pick([5, 2000]));
    const actualSeq = last.get(n) ?? 0;
    const expectLastSubjectSeq = random.pick([actualSeq, actualSeq, 0, n]);
    if (expectLastSubjectSeq === actualSeq) last.set(n, ++lastSeq);
    expected.push(expectLastSubjectSeq === actualSeq ? { seq: lastSeq } : { code: "WRONG_LAST_SEQ", actualSeq });
    appends.push(rig.stream.append(`s.${n}`, DATA, { expectLastSubjectSeq }).catch((error) => error));
  }
  expect(await Promise.all(appends)).toMatchObject(expected);
  expect(await rig.live()).toEqual([...last.values()].sort((a, b) => a - b));
});

it.each([1, 2])("does not take a subject whose message is damaged for absent, with a limit of %s", async (limit) => {
  const folder = tempFolder();
  const config = { maxMessagesPerSubject: limit, compression: "none" };
  const writer = await FileStore.open(folder);
  await (await writer.stream("S", config)).append("lost", "the only value");
  await (await writer.stream("S")).seal();
  await writer.close();
  const path = join(folder, "streams/S/msgs/1.blk");
  flip(path, readFileSync(path).indexOf("the only value"));
  const store = await FileStore.open(folder, { onEvent() {} });
  onTestFinished(() => store.close());
  const stream = await store.stream("S");
  const creations = ["new", "lost"].map((subject) => stream.append(subject, "x", { expectLastSubjectSeq: 0 }));
  expect(await Promise.allSettled(creations)).toMatchObject([{ value: { seq: 2 } }, { reason: { code: "CORRUPT" } }]);
});
