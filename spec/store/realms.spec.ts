// Under Jest, and in any `vm` context, the application's values and Node's own come from different realms.

import { runInNewContext } from "node:vm";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { FOLDER, Rig } from "../policy/rig.js";
import { collect, refusal, seqs, testStore } from "../support/stores.js";

const foreign = (source) => runInNewContext(`(${source})`);

/** A signal of another implementation, such as jsdom's. */
function foreignSignal(real) {
  const bound = (name) => real[name].bind(real);
  return {
    get aborted() {
      return real.aborted;
    },
    get reason() {
      return real.reason;
    },
    throwIfAborted: bound("throwIfAborted"),
    addEventListener: bound("addEventListener"),
    removeEventListener: bound("removeEventListener"),
  };
}

describe("values from another realm", () => {
  it("are taken as dates", async () => {
    const fixture = await testStore();
    await fixture.stream.append("a", "old");
    fixture.now += 1000;
    await fixture.stream.append("a", "new");
    const date = foreign(`new Date(${fixture.now})`);
    expect(await seqs(fixture.stream, { since: date })).toEqual([2]);
    const consumer = await fixture.stream.consumer("C", { deliver: { since: date } });
    expect((await consumer.fetch()).map(({ seq }) => seq)).toEqual([2]);
    await fixture.stream.append("a", "later", { deliverAt: date });
    expect((await fixture.stream.get(3)).deliverAt).toBe(fixture.now);
    expect(await fixture.stream.purge({ olderThan: date })).toBe(1);
    await refusal(fixture.stream.purge({ olderThan: foreign("new Date(NaN)") }), "INVALID_ARGUMENT");
  });

  it("are taken as bytes, arrays and plain objects", async () => {
    const encryption = foreign("{ key: new Uint8Array(32) }");
    const { stream } = await testStore({ encryption }, foreign('{ subjects: ["a"], compaction: { minLagMs: 1 } }'));
    const options = foreign('{ headers: { h: ["1", "2"] } }');
    const bytes = foreign("new Uint8Array([104, 105])");
    await stream.append("a", bytes, options);
    await stream.appendBatch(
      foreign('[{ subject: "a", data: new Uint8Array([104, 105]), headers: { h: ["1", "2"] } }]'),
    );
    await (await stream.producer()).send("a", bytes, options);
    const messages = await collect(stream.read(foreign('{ subjects: ["a"] }')));
    expect(messages.map((message) => [message.text(), message.headers])).toEqual(
      Array(3).fill(["hi", { h: ["1", "2"] }]),
    );
  });

  it("are taken as abort signals", async () => {
    const { stream } = await testStore();
    const controller = new AbortController();
    const signal = foreignSignal(controller.signal);
    await stream.reclaim({ signal });
    const following = collect(stream.read({ follow: true, signal }));
    controller.abort(new Error("enough"));
    await expect(following).rejects.toThrow("enough");
    await refusal(stream.reclaim({ signal: controller }), "INVALID_ARGUMENT");
  });

  it("are taken as the system's errors", async () => {
    const rig = await Rig.open({ maxMessages: 5 });
    await rig.stream.append("a", "x");
    await rig.store.close();
    const disk = rig.disk.kill();
    const open = disk.open.bind(disk);
    const unreadable = [`${FOLDER}/checkpoint`, `${FOLDER}/meta.json`];
    disk.open = async (path, ...rest) => {
      const file = await open(path, ...rest);
      const fail = () => Promise.reject(foreign('Object.assign(new Error("bad sector"), { code: "EIO" })'));
      return unreadable.includes(path) ? Object.assign(file, { read: fail }) : file;
    };
    const store = await FileStore.open("/store", { readOnly: true }, { disk, clock: rig.clock });
    const stream = await store.stream("S");
    expect([stream.config, await seqs(stream)]).toEqual([{ maxMessages: 5 }, [1]]);
  });
});
