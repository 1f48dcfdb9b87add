import type { Consumer, Delivery } from "../../../lib/api/consumer.js";
import { type Application, DEAD_LETTERS, markOf } from "../application.js";
import type { StepOf, StreamName } from "../history.js";
import type { ConsumerRules, FetchEvent } from "../model/events.js";
import { settleAll } from "./append.js";

const ACK_WAIT_MS = 2000;
const EVERYTHING = 100_000;

interface Target {
  stream: StreamName;
  consumer: string;
}

function rulesOf(app: Application, { stream, consumer }: Target): ConsumerRules {
  if (consumer === "A") return { subjects: "a.*", ack: "explicit", ordered: app.history.streams[stream].ordered };
  const isQueue = app.history.streams[stream].retention === "workqueue";
  return isQueue ? { subjects: "b.*", ack: "explicit" } : { subjects: ">", ack: "all" };
}

async function openConsumer(app: Application, target: Target) {
  const { stream, consumers } = await app.stream(target.stream);
  const [name, rules] = [target.consumer, rulesOf(app, target)];
  if (!consumers.has(name)) {
    const config = { ...rules, ackWaitMs: ACK_WAIT_MS, maxAckPending: EVERYTHING, deadLetter: DEAD_LETTERS };
    const action = { type: "openConsumer", consumer: name, rules } as const;
    consumers.set(name, await app.change(target.stream, action, () => stream.consumer(name, config)));
  }
  return consumers.get(name) as Consumer;
}

async function fetch(app: Application, target: Target, max: number) {
  const consumer = await openConsumer(app, target);
  let event!: FetchEvent;
  const deliveries = await app.persist((isRepeat) => {
    const exhaustive = max === EVERYTHING && !isRepeat;
    event = app.record(target.stream, { type: "fetch", consumer: target.consumer, exhaustive });
    return consumer.fetch({ max });
  });
  event.deliveries = deliveries;
  return deliveries;
}

async function reply(app: Application, { stream, consumer }: Target, delivery: Delivery, how: string) {
  if (how === "nak") await app.persist(() => delivery.nak());
  if (how !== "ack" && how !== "term") return;
  await app.change(stream, { type: "ack", consumer, seq: delivery.seq, troubled: app.machine.troubled }, () =>
    delivery[how](),
  );
}

export async function consume(app: Application, step: StepOf<"consume">) {
  const deliveries = await fetch(app, step, step.replies.length);
  const cumulative = rulesOf(app, step).ack === "all";
  // A message that upkeep removes before its `term` is settled by that, with nothing left to copy.
  const { compaction, maxDiskBytes } = (await app.stream(step.stream)).stream.config;
  const replies = deliveries.map(async (delivery, at) => {
    const how = cumulative && step.replies[at] === "term" ? "ack" : step.replies[at];
    const mark = how === "term" && markOf(delivery.text());
    if (mark) app.givenUp.add(mark);
    await reply(app, step, delivery, how);
    if (mark && !compaction && !maxDiskBytes && !app.history.maxDiskBytes) app.termed.push(mark);
  });
  await settleAll(replies);
}

/** Lets every lease run out, after which all that is not acked must come. */
export async function drain(app: Application, target: Target) {
  const consumer = await openConsumer(app, target);
  const { stream } = await app.stream(target.stream);
  if (app.machine.troubled) await app.persist(() => stream.flush());
  // A consumer notices that the clock was set back only when it is next asked something.
  await app.persist(() => consumer.state());
  await passTime(app, 2 * ACK_WAIT_MS);
  await fetch(app, target, EVERYTHING);
}

export async function deleteConsumer(app: Application, { stream: name, consumer }: Target) {
  const { stream, consumers } = await app.stream(name);
  consumers.delete(consumer);
  await app.change(name, { type: "deleteConsumer", consumer }, () => stream.deleteConsumer(consumer));
}

export async function passTime(app: Application, ms: number) {
  try {
    await app.machine.call(app.machine.clock.advance(ms));
  } finally {
    app.recordForAll("timePassed");
  }
}
