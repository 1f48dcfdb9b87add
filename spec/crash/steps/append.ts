import type { Stream } from "../../../lib/api/stream.js";
import { StoreError } from "../../../lib/index.js";
import { type Application, definedFields, type Memory } from "../application.js";
import type { AppendPlan, StepOf, StreamName } from "../history.js";
import { MARK } from "../mark.js";
import type { AppendEvent, Sent } from "../model/events.js";

const REFUSALS = ["WRONG_LAST_SEQ", "STREAM_FULL", "MESSAGE_TOO_LARGE", "OUT_OF_ORDER_SEQUENCE", "PRODUCER_FENCED"];
// Scrambled letters, so that a codec has to work for what it saves.
const FILLER = Array.from({ length: 8192 }, (_, at) => "etaoin shrdlu"[(Math.imul(at, at + 7) >>> 3) % 13]).join("");

// Numbers that move in steps, which the fields codec stores in far less room than any other can.
const readingsOf = (number: number, size: number): string =>
  JSON.stringify(Array.from({ length: size / 20 }, (_, at) => ({ n: 7919 * (1000 * number + at) })));

function makeMessage(app: Application, { size, isRecord, ...fields }: AppendPlan["messages"][number]): Sent {
  const number = ++app.messagesMade;
  const letters = FILLER.slice(app.random.below(3000)).slice(0, size ?? 0);
  const filler = isRecord ? readingsOf(number, size ?? 0) : letters;
  const data = size ? `${MARK}${number}#>${filler}` : size === 0 ? "" : null;
  const headers = !size || number % 4 === 0 ? { Number: String(number) } : undefined;
  // A compacted stream refuses a tombstone that expires.
  return definedFields({ ...fields, ttlMs: data === null ? undefined : fields.ttlMs, data, headers });
}

function nextStamp(memory: Memory, kind: NonNullable<AppendPlan["producer"]>, count: number) {
  const { epoch, sequence } = memory.stamp;
  const next = sequence + memory.stamp.count;
  if (kind === "next") memory.stamp = { epoch, sequence: next, count };
  if (kind === "newEpoch") memory.stamp = { epoch: epoch + 1, sequence: 0, count };
  if (kind === "gap") return { id: "P", epoch, sequence: next + 1 };
  if (kind === "oldEpoch") return { id: "P", epoch: Math.max(0, epoch - 1), sequence: next };
  return { id: "P", epoch: memory.stamp.epoch, sequence: memory.stamp.sequence };
}

function prepare(app: Application, memory: Memory, plan: AppendPlan): Pick<AppendEvent, "messages" | "options"> {
  const retried = plan.producer === "retry" ? Array(memory.stamp.count || 1).fill(plan.messages[0]) : undefined;
  const messages = (retried ?? plan.messages).map((message) => makeMessage(app, message));
  const [first] = messages;
  if (plan.expectLastSeq !== undefined) first.expectLastSeq = memory.lastSeq + plan.expectLastSeq;
  if (plan.expectLastSubjectSeq !== undefined) {
    const onSubject = [...memory.sentAt].filter(([, { subject }]) => subject === first.subject).map(([seq]) => seq);
    first.expectLastSubjectSeq = Math.max(0, ...onSubject) + plan.expectLastSubjectSeq;
  }
  memory.lastSeq += messages.length;

  if (plan.compression) app.mayBeCompressing = true;
  const producer = plan.producer && nextStamp(memory, plan.producer, messages.length);
  const options = definedFields({ producer, compression: plan.compression });
  if (plan.id === undefined || producer) return { messages, options };
  if (messages.length > 1 || plan.compression) return { messages, options: { ...options, id: `batch-${plan.id}` } };
  first.id = `message-${plan.id}`;
  return { messages, options };
}

async function send(stream: Stream, { messages, options }: AppendEvent) {
  if (messages.length > 1 || Object.keys(options).length > 0) return stream.appendBatch(messages, options);
  const [{ subject, data, ...rest }] = messages;
  const { seq, duplicate } = await stream.append(subject, data, rest);
  return { firstSeq: seq, duplicate };
}

/** A stream refuses a delay that the message would not outlive. */
function withinLife(plan: AppendPlan, maxAgeMs: number): AppendPlan {
  const messages = plan.messages.map((message) => {
    const lifeMs = Math.min(message.ttlMs ?? maxAgeMs, maxAgeMs);
    return (message.delayMs ?? 0) < lifeMs ? message : { ...message, delayMs: lifeMs / 2 };
  });
  return { ...plan, messages };
}

async function appendOne(app: Application, name: StreamName, stream: Stream, asked: AppendPlan) {
  const plan = withinLife(asked, stream.config.maxAgeMs || Number.POSITIVE_INFINITY);
  const memory = app.memories[name];
  const interval = app.history.syncMode === "interval";
  const mayMeetJump = interval && app.history.steps.some((step) => step.type === "jump" && step.ms > 0);
  const event = app.record<AppendEvent>(name, { type: "append", interval, mayMeetJump, ...prepare(app, memory, plan) });
  const { takeovers, troubled } = app.machine;
  try {
    event.answer = await app.machine.call(send(stream, event));
  } catch (error) {
    if (!(error instanceof StoreError)) throw error;
    const wasOvertaken = error.code === "BACKPRESSURE" && app.machine.takeovers > takeovers;
    if (!REFUSALS.includes(error.code) && !wasOvertaken && !app.isExcused(error)) throw error;
    // The refusal that died with the holder may have been the disk's, which stores nothing either.
    event.refusal = wasOvertaken && troubled ? "DISK_FULL" : error.code;
  }
  event.wasRepeated = app.machine.takeovers > takeovers;
  const { answer, messages } = event;
  if (answer && event.wasRepeated && app.machine.hasIdleSuccessor) app.model.streams[name].noteLateAnswer(event);
  if (!answer || answer.duplicate) memory.lastSeq = Math.max(0, memory.lastSeq - messages.length);
  else for (const [at, sent] of messages.entries()) memory.sentAt.set(answer.firstSeq + at, sent);
}

export async function append(app: Application, { stream: name, appends, deleting }: StepOf<"append">) {
  const { stream } = await app.stream(name);
  const seq = deleting === undefined ? 0 : app.model.streams[name].known.lastSeq - deleting;
  // The removal may take effect anywhere among the appends.
  if (seq > 0) app.record(name, { type: "remove", what: { seq } });
  const calls: Promise<unknown>[] = appends.map((plan) => appendOne(app, name, stream, plan));
  if (seq > 0) calls.push(app.change(name, { type: "remove", what: { seq } }, () => stream.delete(seq)));
  await settleAll(calls);
}

/** As `Promise.all`, but leaves no call behind to get its answer later. */
export async function settleAll(calls: Promise<unknown>[]) {
  for (const result of await Promise.allSettled(calls)) if (result.status === "rejected") throw result.reason;
}
