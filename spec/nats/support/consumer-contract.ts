import { expect, it } from "vitest";
import { type Consumer, type ConsumerConfig, type MessageStore, work } from "../../../lib/index.js";
import { range, seqs as seqsOf } from "../../support/stores.js";
import { eventually } from "./servers.js";
import { failure, fill } from "./stores.js";

const fetched = async (consumer: Consumer, waitMs = 5000) => (await consumer.fetch({ waitMs })).map(({ seq }) => seq);

/** What the consumers of every `MessageStore` do. */
export function consumerContract(open: () => Promise<MessageStore>) {
  it("keeps a consumer's place, and counts deliveries", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 5);
    const consumer = await stream.consumer("c");
    const [first, second, third] = await consumer.fetch({ max: 3, waitMs: 5000 });
    await Promise.all([first.ack(), second.nak(), third.term("bad")]);
    await eventually(async () => {
      expect(await consumer.state()).toMatchObject({ delivered: 3, ackFloor: 1, ackPending: 1, pending: 2 });
    });
    const again = await (await stream.consumer("c")).fetch();
    expect(again.map(({ seq, deliveryCount }) => `${seq}x${deliveryCount}`)).toEqual(["2x2", "4x1", "5x1"]);
    expect(await consumer.fetch()).toEqual([]);
    expect(await stream.consumerNames()).toEqual(["c"]);
    expect([await stream.deleteConsumer("c"), await stream.deleteConsumer("c")]).toEqual([true, false]);
    await expect(consumer.state()).rejects.toMatchObject(failure("NOT_FOUND"));
  });

  it("hands out nothing while a consumer is paused, unless the server is too old for that", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 2);
    const consumer = await stream.consumer("c", { paused: true }).catch((error) => {
      expect(error).toMatchObject({ code: "UNSUPPORTED", message: expect.stringContaining("2.11") });
    });
    if (!consumer) return;
    expect([consumer.config.paused, await consumer.fetch()]).toEqual([true, []]);
    const [first] = await (await stream.consumer("c", { paused: false })).fetch({ max: 1, waitMs: 5000 });
    await stream.consumer("c", { paused: true });
    await first.ack();
    expect(await (await stream.consumer("c", { maxAckPending: 5 })).fetch()).toEqual([]);
    expect(await fetched(await stream.consumer("c", { paused: null }))).toEqual([2]);
  });

  it("works on several consumers in order of priority", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 4, ["low", "high"]);
    const consumers = await Promise.all(["high", "low"].map((name) => stream.consumer(name, { subjects: name })));
    const [done, stop] = [[], new AbortController()];
    await work(consumers, ({ seq }) => done.push(seq) === 4 && stop.abort(), { signal: stop.signal });
    expect(done).toEqual([2, 4, 1, 3]);
  });

  it("starts a consumer where it is told to", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 6, ["a", "b", "c"]);
    const starts: [ConsumerConfig, number[]][] = [
      [{ deliver: "last" }, [6]],
      [{ deliver: "lastPerSubject" }, [4, 5, 6]],
      [{ deliver: { from: 5 }, ack: "none" }, [5, 6]],
      [{ deliver: { since: new Date(1000) }, subjects: ["a", "c"] }, [1, 3, 4, 6]],
      [{ maxAckPending: 2 }, [1, 2]],
    ];
    for (const [i, [config, seqs]] of starts.entries()) {
      await stream.consumer(`c${i}`, config);
      expect(await fetched(await stream.consumer(`c${i}`, config))).toEqual(seqs);
    }
    await expect(stream.consumer("c0", { deliver: "all" })).rejects.toMatchObject(failure("INVALID_CONFIG"));
    const waiting = fetched(await stream.consumer("new", { deliver: "new" }));
    await stream.append("a", "");
    expect(await waiting).toEqual([7]);
  });

  it("takes the newest message that is left as the last", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 3);
    await stream.delete(3);
    const consumer = await stream.consumer("c", { deliver: "last" });
    expect([(await stream.last())?.seq, await fetched(consumer), consumer.config.deliver]).toEqual([2, [2], "last"]);
  });

  it("keeps a consumer's other subjects through a purge and a rollup of one", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 4, ["a", "b"]);
    const consumer = await stream.consumer("c", { subjects: ["a", "b"] });
    await stream.purge({ subject: "b", keep: 1 });
    const last = await stream.append("b", "", { rollup: true }).then(
      ({ seq }) => seq,
      (error) => expect(error).toMatchObject(failure("UNSUPPORTED", /2\.15/)) && 4,
    );
    expect(await fetched(consumer)).toEqual([1, 3, last]);
  });

  it("hears of appends after its filter has been taken away", async () => {
    const stream = await (await open()).stream("S");
    await stream.consumer("c", { subjects: "a" });
    const consumer = await stream.consumer("c", { subjects: null });
    await stream.append("b", "");
    await eventually(async () => expect((await consumer.state()).pending).toBe(1), 5000);
    expect([await fetched(consumer), consumer.config.subjects]).toEqual([[1], undefined]);
  });

  it("delivers again when a lease runs out, up to maxDeliver", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 1);
    const consumer = await stream.consumer("c", { ackWaitMs: 100, maxDeliver: 2 });
    expect([await fetched(consumer), await fetched(consumer), await fetched(consumer, 300)]).toEqual([[1], [1], []]);
  });

  it("ignores the replies to deliveries from before a reset, whichever handle made it", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 3);
    const consumer = await stream.consumer("c");
    const old = await consumer.fetch({ max: 3, waitMs: 5000, lingerMs: 5000 });
    await (await stream.consumer("c")).reset();
    const replay = await consumer.fetch({ max: 3, waitMs: 5000, lingerMs: 5000 });
    await Promise.all([old[0].ack(), old[1].term(), old[2].nak()]);
    expect(await fetched(consumer, 100)).toEqual([]);
    await eventually(async () => expect((await consumer.state()).ackPending).toBe(3));
    await Promise.all(replay.map((each) => each.ack()));
    await consumer.drained();
  });

  it("keeps a new stream's job from the ack of a deleted stream's", async () => {
    const store = await open();
    const takeJob = async () => {
      const stream = await store.stream("S", { retention: "workqueue" });
      await fill(stream, 1);
      return { stream, job: (await (await stream.consumer("c")).fetch({ max: 1, waitMs: 5000 }))[0] };
    };
    const { job } = await takeJob();
    await store.deleteStream("S");
    const { stream } = await takeJob();
    await expect(job.ack()).rejects.toMatchObject({ code: expect.stringMatching(/NOT_FOUND|CLOSED/) });
    expect(await seqsOf(stream)).toEqual([1]);
  });

  it("leaves a job with its second worker after the first one's late nak", async () => {
    const stream = await (await open()).stream("S");
    await fill(stream, 1);
    const consumer = await stream.consumer("c", { ackWaitMs: 1000 });
    const [late] = await consumer.fetch({ max: 1, waitMs: 5000 });
    expect(await fetched(consumer)).toEqual([1]);
    await stream.consumer("c", { ackWaitMs: 60_000 }).then(() => late.nak());
    expect(await fetched(consumer, 100)).toEqual([]);
  });

  it("empties a work queue through consume, and loses nothing at a break", async () => {
    const stream = await (await open()).stream("S", { retention: "workqueue" });
    await fill(stream, 40);
    const consumer = await stream.consumer("c");
    const done: number[] = [];
    for (const stopAt of [10, 40]) {
      for await (const job of consumer.consume()) {
        await job.ack();
        if (done.push(job.seq) === stopAt) break;
      }
    }
    expect(done.sort((a, b) => a - b)).toEqual(range(1, 40));
    await eventually(async () => expect(await seqsOf(stream)).toEqual([]));
    await expect(stream.consumer("rival")).rejects.toMatchObject(failure("INVALID_CONFIG"));
  });

  it("ends a waiting fetch with the signal's reason", async () => {
    const consumer = await (await (await open()).stream("S")).consumer("c");
    const waiting = consumer.fetch({ waitMs: 60_000, signal: AbortSignal.timeout(50) });
    await expect(waiting).rejects.toMatchObject({ name: "TimeoutError" });
  });

  it("ends consume quietly at an abort, and when the store closes", async () => {
    const store = await open();
    const consumer = await (await store.stream("S")).consumer("c");
    const loops = [AbortSignal.timeout(50), undefined].map((signal) =>
      consumer.consume({ signal })[Symbol.asyncIterator]().next(),
    );
    expect((await loops[0]).done).toBe(true);
    await store.close();
    expect((await loops[1]).done).toBe(true);
  });
}
