import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { describe, expect, it } from "vitest";
import { borrow, giveBack } from "../../lib/disk/buffers.js";
import { Random } from "../support/random.js";
import { sized } from "../support/scale.js";
import { collect, noisy, range, refusal, testStore } from "../support/stores.js";

describe("borrowed buffers", () => {
  it("are of the length asked for, and are lent again only once given back", () => {
    for (const length of [0, 1, 512, 513, 65_536, 2 ** 22, 2 ** 24]) {
      const [first, second] = [borrow(length), borrow(length)];
      expect([first.length, first.buffer === second.buffer]).toEqual([length, false]);
      giveBack(first);
      giveBack(first);
      expect([borrow(length).buffer === first.buffer, borrow(length).buffer === first.buffer]).toEqual([true, false]);
    }
  });

  it("are overwritten when given back, in these tests", () => {
    const bytes = borrow(3).fill(0);
    giveBack(bytes);
    expect([...bytes]).toEqual([0xa5, 0xa5, 0xa5]);
  });

  it("never include memory that was not borrowed", () => {
    const foreign = Buffer.alloc(1024);
    giveBack(foreign);
    expect(borrow(1024).buffer === foreign.buffer).toBe(false);
  });

  it("are lent again until the garbage collector runs, and are not hoarded from it", async () => {
    function lendMany() {
      const lent = range(1, 40).map(() => borrow(2 ** 20));
      for (const bytes of lent) giveBack(bytes);
      return lent.map(({ buffer }) => new WeakRef(buffer));
    }
    const references = [...lendMany(), ...lendMany()];
    const survivors = () => new Set(references.flatMap((reference) => reference.deref() ?? [])).size;
    expect(survivors()).toBe(40);
    await sleep(0);
    setFlagsFromString("--expose-gc");
    runInNewContext("gc")();
    expect(survivors()).toBeLessThanOrEqual(12);
  });
});

describe("stores that share them", () => {
  it("keep every payload, among refusals, duplicates and seals, and leave what was read alone", async () => {
    const config = { blockSize: 200_000 };
    const fixtures = [await testStore({}, config), await testStore({ sync: { intervalMs: 5 } }, config)];
    const random = new Random(7);
    const [stored, held] = [[[], []], []];
    for (let round = 0; round < sized(10, 40); round++) {
      const calls = range(1, 60).map((n) => {
        const [at, id] = [random.below(2), `${round}/${n}`];
        const { stream } = fixtures[at];
        const data = noisy(60 * round + n, random.pick([0, 30, 900, 16_384, 16_385, 70_000, 200, 200]));
        if (random.chance(0.02)) return refusal(stream.append("s", data, { expectLastSeq: 1e9 }), "WRONG_LAST_SEQ");
        stored[at].push(data);
        if (!random.chance(0.02)) return stream.append("s", data);
        return Promise.all([stream.append("s", data, { id }), stream.append("s", "again", { id })]);
      });
      await Promise.all(calls);
      held.push(...(await collect(fixtures[0].stream.read({ from: held.length + 1 }))));
    }
    const wrong = (messages, wanted) => wanted.flatMap((text, at) => (messages[at]?.text() === text ? [] : at + 1));
    expect(wrong(held, stored[0])).toEqual([]);
    for (const [at, fixture] of fixtures.entries()) {
      const messages = await collect((await fixture.reopen()).read());
      expect([messages.length, wrong(messages, stored[at])]).toEqual([stored[at].length, []]);
    }
  });
});
