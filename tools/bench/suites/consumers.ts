import { AckPolicy } from "@nats-io/jetstream";
import type { Consumer, Delivery } from "../../../lib/index.js";
import { check, type Tally } from "../checks.js";
import { becomesTrue, scanRate, waitFor } from "../measure.js";
import type { Suite, Trial } from "../run.js";
import { publishAll, startNats } from "../stores/nats.js";
import { fill, OURS, STREAM, withStream } from "../stores/ours.js";
import type { Sample } from "../workloads.js";

const CONSUMER = "worker";
const MAX_ACK_PENDING = 10_000;
const NATS = "@nats-io/jetstream (no sync)";

/** Takes `count` deliveries, acks those that `handle` accepts, and waits until the acks are durable. */
async function consumeAll(consumer: Consumer, count: number, handle: (delivery: Delivery) => boolean): Promise<void> {
  const acks: Promise<void>[] = [];
  for await (const delivery of consumer.consume()) {
    if (handle(delivery)) acks.push(delivery.ack());
    if (delivery.seq === count) break;
  }
  await Promise.all(acks);
}

function ourTrial(samples: Sample[]): Trial {
  return (folder) =>
    withStream(folder, {}, async (stream) => {
      await fill(stream, samples);
      const consumer = await stream.consumer(CONSUMER, { maxAckPending: MAX_ACK_PENDING });
      const rate = await scanRate(samples, (tally) =>
        consumeAll(consumer, samples.length, (delivery) => {
          tally.add(delivery.subject, delivery.data);
          return true;
        }),
      );
      check((await consumer.state()).ackFloor === samples.length, "blkstore lost an ack");
      return { rate };
    });
}

function natsTrial(program: string, samples: Sample[]): Trial {
  return async (folder) => {
    const server = await startNats(program, folder, samples);
    await publishAll(server, samples);
    const config = { durable_name: CONSUMER, ack_policy: AckPolicy.Explicit, max_ack_pending: MAX_ACK_PENDING };
    await server.manager.consumers.add(STREAM, config);
    const consumer = await server.client.consumers.get(STREAM, CONSUMER);
    const consume = async (tally: Tally): Promise<void> => {
      for await (const message of await consumer.consume({ max_messages: MAX_ACK_PENDING / 2 })) {
        tally.add(message.subject, message.data);
        if (message.seq === samples.length) return void (await message.ackAck());
        message.ack();
      }
    };
    const rate = await scanRate(samples, consume);
    await waitFor("nats-server's acks", async () => (await consumer.info()).num_ack_pending === 0);
    await server.stop();
    return { rate };
  };
}

export const consume: Suite = {
  names: ["consume"],
  async run(run) {
    const samples = run.samples.slice(0, Math.ceil(run.samples.length / 5));
    const program = run.program("nats-server");
    const results = await run.interleave({
      [OURS]: ourTrial(samples),
      [NATS]: program ? natsTrial(program, samples) : undefined,
    });
    const method = `${run.describe(samples.length)}, each acked, with up to 10,000 pending; until the last ack is confirmed.`;
    run.report.table("Consuming", method, results, { rate: "Messages a second" });
    run.report.ratio("Consuming with durable acks", results[OURS]?.rate, NATS, results[NATS]?.rate, { atLeast: 3 });
  },
};

export const queue: Suite = {
  names: ["queue"],
  async run(run) {
    const { samples } = run;
    const trial: Trial = (folder) =>
      withStream(folder, { stream: { retention: "workqueue" } }, async (stream) => {
        const megabytes = async (): Promise<number> => (await stream.usage()).diskBytes / 1e6;
        await fill(stream, samples);
        const before = await megabytes();
        const consumer = await stream.consumer(CONSUMER, { maxAckPending: samples.length, ackWaitMs: 3_600_000 });
        await consumeAll(consumer, samples.length, (delivery) => delivery.seq % 100 !== 0);
        await becomesTrue(async () => (await megabytes()) <= before / 10, 10_000);
        const unaided = await megabytes();
        await stream.reclaim();
        const { messages } = await stream.state();
        check(messages === Math.floor(samples.length / 100), "the queue does not hold exactly what was not acked");
        return { before, unaided, reclaimed: await megabytes() };
      });
    const results = await run.interleave({ [OURS]: trial }, 1);
    const method =
      `A workqueue of ${run.describe()} with all but every hundredth acked; MB on disk. "Unaided" is taken ` +
      "once the target is met, or ten seconds after the last ack. One round.";
    const columns = { before: "Full", unaided: "Unaided", reclaimed: "After `reclaim()`" };
    run.report.table("Space that a queue gives back", method, results, columns);
    const { before, unaided } = results[OURS] ?? {};
    run.report.ratio("A queue with 99% acked, MB", unaided, "when full", before, { atMost: 0.1 });
  },
};
