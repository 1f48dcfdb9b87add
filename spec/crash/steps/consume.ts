import type { Consumer, Delivery } from "../../../lib/api/consumer.js";
import type { Application } from "../application.js";
import type { StepOf, StreamName } from "../history.js";
import type { ConsumerRules, FetchEvent } from "../model/events.js";
import { DEAD_LETTERS } from "../picture.js";
import { settleAll } from "./append.js";
import { close } from "./lifetime.js";

export const ACK_WAIT_MS = 2000;
const JOURNAL_LAG_MS = 100;
export const EVERYTHING = 100_000;

type Reply = StepOf<"consume">["replies"][number];

interface Target {
  stream: StreamName;
  consumer: string;
}

function rulesOf(app: Application, { stream, consumer }: Target): ConsumerRules {
  const { retention, ordered, maxDeliver, keepsExhausted } = app.history.streams[stream];
  if (consumer === "A") return { subjects: "a.*", ack: "explicit", ordered, maxDeliver, keepsExhausted };
  return retention === "workqueue" ? { subjects: "b.*", ack: "explicit", maxDeliver } : { subjects: ">", ack: "all" };
}

export async function openConsumer(app: Application, target: Target) {
  const { stream, consumers } = await app.stream(target.stream);
  const [name, rules] = [target.consumer, rulesOf(app, target)];
  if (!consumers.has(name)) {
    const { keepsExhausted, ...settings } = rules;
    const deadLetter = keepsExhausted ? undefined : DEAD_LETTERS;
    const config = { ...settings, ackWaitMs: ACK_WAIT_MS, maxAckPending: EVERYTHING, deadLetter };
    const action = { type: "openConsumer", consumer: name, rules } as const;
    consumers.set(name, await app.change(target.stream, action, () => stream.consumer(name, config)));
  }
  return consumers.get(name) as Consumer;
}

export async function pause(app: Application, { paused, ...target }: Target & { paused: boolean }) {
  await openConsumer(app, target);
  const { stream } = await app.stream(target.stream);
  const action = { type: "pause", consumer: target.consumer, paused } as const;
  await app.change(target.stream, action, () => stream.consumer(target.consumer, { paused }));
}

async function fetch(
  app: Application,
  target: Target,
  max: number,
  { abortAfter, thenCloses }: Partial<StepOf<"consume">> = {},
) {
  const consumer = await openConsumer(app, target);
  let event!: FetchEvent;
  const deliveries = await app.persist((isRepeat) => {
    // A fetch that meets a failed read hands over what it has, and leaves the rest to the next. The last drain of a
    // history has no faults, so that is where a message that was passed over would show.
    const exhaustive = max === EVERYTHING && !isRepeat && app.machine.disk.faultRate === 0;
    event = app.record(target.stream, { type: "fetch", consumer: target.consumer, exhaustive });
    const signal = abortAfter === undefined ? undefined : abortedAfter(abortAfter);
    return consumer
      .fetch({ max, signal, waitMs: signal && 1000 })
      .catch((error) => (error === signal?.reason ? undefined : Promise.reject(error)));
  });
  // An abort spends no delivery, once what was on its way has been handed back and journalled.
  if (!deliveries) await (thenCloses ? close(app) : passTimeIdly(app, JOURNAL_LAG_MS));
  Object.assign(event, { deliveries, aborted: !deliveries && !app.machine.troubled && !app.machine.crashed });
  if (!deliveries && thenCloses) await app.open();
  return deliveries ?? [];
}

function abortedAfter(turns: number) {
  const controller = new AbortController();
  const turn = (left: number) => (left > 0 ? setImmediate(turn, left - 1) : controller.abort());
  turn(turns);
  return controller.signal;
}

async function reply(app: Application, { stream, consumer }: Target, delivery: Delivery, how: Reply) {
  if (how === "none") return;
  if (how === "nak") return app.persist(() => delivery.nak());
  await app.change(stream, { type: how, consumer, seq: delivery.seq, troubled: app.machine.troubled }, () =>
    delivery[how](),
  );
}

export async function consume(app: Application, step: StepOf<"consume">) {
  const deliveries = await fetch(app, step, step.replies.length, step);
  const cumulative = rulesOf(app, step).ack === "all";
  const replies = step.replies.map((how) => (cumulative && how === "term" ? "ack" : how));
  await settleAll(deliveries.map((delivery, at) => reply(app, step, delivery, replies[at])));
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
  if (!(await app.persist(() => stream.consumer(target.consumer))).config.paused) return;
  await pause(app, { ...target, paused: false });
  await fetch(app, target, EVERYTHING);
}

export async function deleteConsumer(app: Application, { stream: name, consumer }: Target) {
  const { stream, consumers } = await app.stream(name);
  consumers.delete(consumer);
  await app.change(name, { type: "deleteConsumer", consumer }, () => stream.deleteConsumer(consumer));
}

/** Simulated time passes at once, so the disk is given its chance on both sides. */
export async function passTimeIdly(app: Application, ms: number) {
  await app.machine.call(app.machine.disk.idle());
  await passTime(app, ms);
  await app.machine.call(app.machine.disk.idle());
}

export async function passTime(app: Application, ms: number) {
  try {
    await app.machine.call(app.machine.clock.advance(ms));
  } finally {
    app.recordForAll("timePassed");
  }
}
