import { describe, expect, it } from "vitest";
import { type BatchOptions, type ProducerLink, type ProducerOptions, StoreError } from "../../lib/index.js";
import { code, Rig, seqs, watched } from "../consumer/rig.js";
import { collect, range } from "../support/stores.js";

type Request = { texts: string[]; options?: BatchOptions; at: number };
type Meddle = (forward: () => ReturnType<ProducerLink["appendBatch"]>, request: Request, nth: number) => unknown;

const never = () => new Promise<never>(() => {});
const refuse = (code: StoreError["code"]) => Promise.reject(new StoreError(code, "Refused."));
const texts = async (rig: Rig) => (await collect(rig.stream.read())).map((message) => message.text());

/** A producer whose requests are noted, and go through `meddle`. */
async function observed(rig: Rig, options: ProducerOptions, meddle: Meddle = (forward) => forward()) {
  const requests: Request[] = [];
  const link = (stream: ProducerLink): ProducerLink => ({
    appendBatch(messages, options) {
      const request = { texts: messages.map(({ data }) => `${data}`), options, at: rig.clock.now() };
      return meddle(() => stream.appendBatch(messages, options), request, requests.push(request)) as never;
    },
  });
  return { producer: await rig.stream.producer({ ...options, link }), requests };
}

describe("batching", () => {
  it("sends what one turn brings as one batch, and gives each message its sequence", async () => {
    const { producer, requests } = await observed(await Rig.open(), { compression: "s2" });
    const results = await Promise.all(["x", "y", "z"].map((text) => producer.send("a", text)));
    expect(results).toEqual(range(1, 3).map((seq) => ({ seq, duplicate: false })));
    expect(requests).toMatchObject([{ texts: ["x", "y", "z"], options: { compression: "s2" } }]);
  });

  it("closes a batch at batchSize, or after lingerMs, or at flush", async () => {
    const rig = await Rig.open();
    const { producer, requests } = await observed(rig, { batchSize: 64, lingerMs: 50 });
    for (const text of ["1", "2", "3"]) producer.send("a", text);
    await rig.pass(49);
    expect(requests.map(({ texts }) => texts)).toEqual([["1", "2"]]);
    await rig.pass(1);
    producer.send("a", "4");
    await producer.flush();
    expect(requests.map(({ texts }) => texts)).toEqual([["1", "2"], ["3"], ["4"]]);
    expect(rig.clock.keepsAlive).toBe(false);
  });

  it("copies the payload and the headers before send returns", async () => {
    const rig = await Rig.open();
    const [data, headers] = [Buffer.from("kept"), { tags: ["x", "y"] }];
    const sent = (await rig.stream.producer()).send("a", data, { headers, key: "k" });
    data.fill(0);
    headers.tags[0] = "changed";
    const message = await rig.stream.get((await sent).seq);
    expect([message?.text(), message?.headers, message?.key]).toEqual(["kept", { tags: ["x", "y"] }, "k"]);
  });

  it("gives each message with an id its own result, on a retry too", async () => {
    const rig = await Rig.open();
    await rig.stream.append("a", "old", { id: "old" });
    const { producer } = await observed(rig, {}, (forward, _, nth) => (nth === 1 ? forward().then(never) : forward()));
    const sends = Promise.all(["new", "old", "new", "newer"].map((id) => producer.send("a", id, { id })));
    await rig.pass(0);
    await rig.pass(31_000);
    expect((await sends).map(({ seq, duplicate }) => `${seq} ${duplicate}`)).toEqual([
      "2 false",
      "1 true",
      "2 true",
      "3 false",
    ]);
    expect(await texts(rig)).toEqual(["old", "new", "newer"]);
  });

  it("refuses a bad message alone", async () => {
    const rig = await Rig.open({ maxMessageSize: 10 });
    const producer = await rig.stream.producer();
    producer.send("a", "before");
    await Promise.all([
      expect(producer.send("a.*", "")).rejects.toMatchObject(code("INVALID_SUBJECT")),
      expect(producer.send("a", "x".repeat(11))).rejects.toMatchObject(code("MESSAGE_TOO_LARGE")),
      expect(producer.send("a", "", { cursor: "1" })).rejects.toMatchObject(code("INVALID_ARGUMENT", "named")),
      expect(producer.send("a", "", { expectLastSeq: 1 } as never)).rejects.toMatchObject(code("INVALID_ARGUMENT")),
      producer.send("a", "after"),
    ]);
    await producer.close();
    expect(await texts(rig)).toEqual(["before", "after"]);
    await expect(producer.send("a", "")).rejects.toMatchObject(code("CLOSED"));
  });

  it.each<[ProducerOptions, string]>([
    [{ maxInFlight: 6 }, "remembers 5 batches"],
    [{ id: "p", idempotent: false }, "needs idempotence"],
    [{ idempotent: true, retries: 0 }, "retries is 0"],
    [{ batchSize: 2000, bufferBytes: 1000 }, "would not fit"],
    [{ lingerMs: 500, deliveryTimeoutMs: 100 }, "would run out"],
    [{ lingerMs: -1 }, "lingerMs"],
    [{ linger: 5 } as never, "Did you mean lingerMs"],
    [{ link: () => undefined as never }, "appendBatch"],
  ])("refuses %o", async (options, reason) => {
    await expect((await Rig.open()).stream.producer(options)).rejects.toMatchObject(code("INVALID_CONFIG", reason));
  });
});

describe("the buffer", () => {
  it("refuses a send when it is full, and never one that waited for ready", async () => {
    const rig = await Rig.open();
    const producer = await rig.stream.producer({ bufferBytes: 100, lingerMs: 60_000 });
    producer.send("a", "x".repeat(100));
    await expect(producer.send("a", "")).rejects.toMatchObject(code("BACKPRESSURE", "ready()"));
    const loop = async () => {
      for (const _ of range(1, 10)) {
        await producer.ready();
        producer.send("a", "x".repeat(100));
      }
    };
    await Promise.all([loop(), loop(), loop()]);
    await producer.flush();
    expect(await rig.live()).toEqual(range(1, 31));
  });

  it("sends one batch until the stream knows the producer, and then five past the oldest unanswered", async () => {
    const rig = await Rig.open();
    const { producer, requests } = await observed(rig, { batchSize: 0 }, (forward, _, nth) =>
      nth === 2 ? forward().then(never) : forward(),
    );
    const sends = Promise.all(range(1, 10).map((n) => producer.send("a", `${n}`)));
    expect(requests).toHaveLength(1);
    await rig.pass(0);
    expect(requests).toHaveLength(6);
    await rig.pass(31_000);
    expect(await sends).toEqual(range(1, 10).map((seq) => ({ seq, duplicate: false })));
  });
});

describe("retries", () => {
  it("back off exponentially to a second, and end with the stream's own error", async () => {
    const rig = await Rig.open();
    const { producer, requests } = await observed(rig, { retries: 6 }, () => refuse("DISK_FULL"));
    const sent = watched(producer.send("a", ""));
    await rig.pass(0);
    await rig.pass(10_000);
    await expect(sent.promise).rejects.toMatchObject(code("DISK_FULL"));
    const waits = requests.slice(1).map(({ at }, i) => at - requests[i].at);
    expect(waits).toHaveLength(6);
    for (const [i, wanted] of [100, 200, 400, 800, 1000, 1000].entries()) {
      expect(Math.abs(waits[i] - wanted)).toBeLessThanOrEqual(wanted * 0.2);
    }
  });

  it("outlast a full disk", async () => {
    const rig = await Rig.open();
    const producer = await rig.stream.producer({ id: "p" });
    rig.disk.intercept = ({ call }) => (call === "write" ? "ENOSPC" : undefined);
    const sends = watched(Promise.all(range(1, 8).map((n) => producer.send("a", `${n}`.repeat(9000)))));
    for (const _ of range(1, 5)) await rig.pass(500);
    expect(sends.settled).toBe(false);
    rig.disk.intercept = undefined;
    await rig.pass(1500);
    expect(seqs(await sends.promise)).toEqual(range(1, 8));
  });

  it("feed a queue that is smaller than a batch", async () => {
    const rig = await Rig.open({ retention: "workqueue", maxMessages: 3 });
    const [producer, consumer] = [await rig.stream.producer(), await rig.stream.consumer("c")];
    for (const n of range(1, 20)) producer.send("a", `${n}`);
    const done: number[] = [];
    while (done.length < 20) {
      await rig.pass(1000);
      for (const job of await consumer.fetch()) done.push(await job.ack().then(() => job.json<number>()));
    }
    expect(done).toEqual(range(1, 20));
  });

  it("end in DELIVERY_TIMEOUT, after which a late request cannot overtake", async () => {
    const rig = await Rig.open();
    let late = (): Promise<unknown> => never();
    const { producer } = await observed(rig, { deliveryTimeoutMs: 500 }, (forward, { texts }) => {
      if (texts[0] !== "lost") return forward();
      late = forward;
      return never();
    });
    producer.send("a", "lost");
    const flushed = watched(producer.flush());
    await rig.pass(500);
    await expect(flushed.promise).rejects.toMatchObject(code("DELIVERY_TIMEOUT"));
    await producer.send("a", "next");
    await expect(late()).rejects.toMatchObject(code("PRODUCER_FENCED"));
    expect(await texts(rig)).toEqual(["next"]);
  });

  it("do not claim that a batch is not stored when an earlier answer was lost", async () => {
    const rig = await Rig.open();
    const { producer } = await observed(rig, {}, (forward, _, nth) =>
      nth === 1 ? forward().then(() => Promise.reject(new Error("reset"))) : refuse("CLOSED"),
    );
    const sent = watched(producer.send("a", ""));
    await rig.pass(0);
    await rig.pass(200);
    await expect(sent.promise).rejects.toMatchObject(code("DELIVERY_TIMEOUT", "may have been stored"));
  });

  it("go on past a batch that failed for good, if the producer has no name", async () => {
    const rig = await Rig.open();
    const { producer } = await observed(rig, { batchSize: 0 }, (forward, { texts }) =>
      texts[0] === "3" ? refuse("INVALID_SUBJECT") : forward(),
    );
    const results = await Promise.allSettled(range(1, 9).map((n) => producer.send("a", `${n}`)));
    expect(results[2]).toMatchObject({ reason: code("INVALID_SUBJECT") });
    expect(results.filter(({ status }) => status === "rejected")).toHaveLength(1);
    expect((await texts(rig)).join("")).toBe("12456789");
  });
});

describe("a named producer", () => {
  it("resumes from its cursor, and fences its earlier holder", async () => {
    const rig = await Rig.open();
    const first = await rig.stream.producer({ id: "import" });
    expect(first.cursor).toBeUndefined();
    await first.send("a", "1", { cursor: "row 1" });
    await first.send("a", "2");
    expect(first.cursor).toBe("row 1");
    expect((await rig.stream.producer({ id: "import" })).cursor).toBe("row 1");
    await expect(first.send("a", "3")).rejects.toMatchObject(code("PRODUCER_FENCED"));
    await rig.stream.purge({ all: true });
    await rig.pass(3 * 86_400_000);
    await rig.crash();
    expect((await rig.stream.producer({ id: "import" })).cursor).toBe("row 1");
  });

  it.each(["at send", "by the stream"])("stores nothing past a message that was refused %s", async (where) => {
    const rig = await Rig.open();
    const { producer } = await observed(rig, { id: "p" }, (forward, { texts }) =>
      texts.includes("3") ? refuse("MESSAGE_TOO_LARGE") : forward(),
    );
    for (const n of range(1, 6)) producer.send(n === 3 && where === "at send" ? "" : "a", `${n}`, { cursor: `${n}` });
    const failure = code(where === "at send" ? "INVALID_SUBJECT" : "MESSAGE_TOO_LARGE");
    await expect(producer.flush()).rejects.toMatchObject(failure);
    for (const call of [producer.send("a", "7"), producer.ready(), producer.flush(), producer.close()].map(watched)) {
      await expect(call.promise).rejects.toMatchObject(failure);
    }
    expect([await texts(rig), producer.cursor]).toEqual([["1", "2"], "2"]);
    expect(rig.clock.keepsAlive).toBe(false);
  });
});

describe("closing the store", () => {
  it("stores what is still lingering", async () => {
    const rig = await Rig.open();
    (await rig.stream.producer({ lingerMs: 60_000 })).send("a", "last");
    await rig.restart();
    expect(await texts(rig)).toEqual(["last"]);
  });

  it("does not wait for a full stream to empty", async () => {
    const rig = await Rig.open({ maxMessages: 1, discard: "new" });
    const producer = await rig.stream.producer();
    const results = Promise.allSettled(range(1, 3).map((n) => producer.send("a", `${n}`)));
    await rig.pass(0);
    await rig.store.close();
    expect(await results).toMatchObject([
      { value: { seq: 1 } },
      { reason: code("STREAM_FULL") },
      { reason: code("CLOSED") },
    ]);
    expect(rig.clock.pendingTimers).toBe(0);
  });
});
