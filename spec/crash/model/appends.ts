import { type AppendEvent, demand } from "./events.js";
import {
  allowUpkeep,
  applyStreamLimits,
  applySubjectLimit,
  DUPLICATE_WINDOW_MS,
  discardsOld,
  drop,
} from "./removal.js";
import { fork, logicalBytes, type World } from "./world.js";

const REMEMBERED_BATCHES = 5;

type Append = AppendEvent & { now: number };

const idOf = ({ options, messages }: Append) => options.id ?? messages[0].id;

/** What the store may answer: "stored", an error code, or the first sequence of the original. */
function possibleAnswers(world: World, event: Append) {
  const answers = new Set<string | number>();
  // Returns whether the answer is forced, in which case the append cannot be stored.
  const allow = (answer: string | number, forced: boolean) => answers.add(answer) && forced;
  const { messages } = event;
  const verdicts: boolean[] = [];
  if (messages.some((sent) => logicalBytes(sent) > (world.config.maxBytes ?? Infinity)))
    return answers.add("MESSAGE_TOO_LARGE");

  const byStamp = producerAnswer(world, event);
  if (byStamp !== undefined) verdicts.push(allow(byStamp, !world.producer?.lapsed));
  if (event.options.producer && world.producer?.lapsed) answers.add("OUT_OF_ORDER_SEQUENCE");
  const original = world.ids.get(idOf(event) ?? "");
  // Whatever the clock has done, an id is no duplicate once the clock is a whole window past its arrival.
  if (original && event.now - original.arrival < DUPLICATE_WINDOW_MS)
    verdicts.push(allow(original.firstSeq, !original.lapsed));
  if (verdicts.includes(true)) return answers;

  const { expectLastSeq = world.lastSeq, expectLastSubjectSeq, subject } = messages[0];
  if (expectLastSeq !== world.lastSeq) verdicts.push(allow("WRONG_LAST_SEQ", true));
  if (expectLastSubjectSeq !== undefined) {
    const onSubject = world.entries.filter(({ sent }) => sent.subject === subject);
    const surelyLive = onSubject.findLast(({ doubtful }) => !doubtful)?.seq ?? 0;
    const candidates = [surelyLive, ...onSubject.map(({ seq }) => seq).filter((seq) => seq > surelyLive)];
    if (candidates.some((seq) => seq !== expectLastSubjectSeq)) {
      verdicts.push(allow("WRONG_LAST_SEQ", !candidates.includes(expectLastSubjectSeq)));
    }
  }

  const sizes = [...world.entries.map(({ bytes }) => bytes), ...messages.map(logicalBytes)];
  const { maxMessages, maxBytes } = world.config;
  const overflows =
    sizes.length > (maxMessages ?? Infinity) || sizes.reduce((sum, size) => sum + size) > (maxBytes ?? Infinity);
  if (overflows && !discardsOld(world)) answers.add("STREAM_FULL");
  if (world.config.maxDiskBytes || world.hasBudget) answers.add("STREAM_FULL").add("MESSAGE_TOO_LARGE");
  return verdicts.includes(true) ? answers : answers.add("stored");
}

function producerAnswer({ producer }: World, { options: { producer: stamp }, messages }: Append) {
  if (!stamp || !producer) return undefined;
  if (stamp.epoch < producer.epoch) return "PRODUCER_FENCED";
  if (stamp.epoch > producer.epoch) return stamp.sequence === 0 ? undefined : "OUT_OF_ORDER_SEQUENCE";
  const retried = producer.recent.findLast(
    ({ sequence, count }) => sequence === stamp.sequence && count === messages.length,
  );
  return retried?.firstSeq ?? (stamp.sequence === producer.next ? undefined : "OUT_OF_ORDER_SEQUENCE");
}

function store(world: World, event: Append) {
  const [firstSeq, count] = [world.lastSeq + 1, event.messages.length];
  const timestamp = Math.max(world.lastTime, event.now);
  world.lastTime = timestamp;
  world.limbo = [];
  const batchLastSeq = world.lastSeq + count;
  const added = event.messages.map((sent) => {
    return {
      seq: ++world.lastSeq,
      timestamp,
      arrival: event.now,
      horizon: Infinity,
      batchLastSeq,
      sent,
      bytes: logicalBytes(sent),
      doubtful: false,
    };
  });
  world.entries.push(...added);
  allowUpkeep(world, event.now);
  // A message that expires before the write makes room, so an older one may stay. An observation checks the limits.
  const surely = !(event.mayMeetJump && world.entries.some(({ sent }) => sent.ttlMs));
  applySubjectLimit(world, surely);
  for (const rollup of added.filter(({ sent }) => sent.rollup)) {
    // As in JetStream, limits may evict before a rollup has made room.
    applyStreamLimits(world, false);
    drop(world, ({ seq, sent }) => seq < rollup.seq && sent.subject === rollup.sent.subject);
  }
  applyStreamLimits(world, surely);

  const id = idOf(event);
  if (id) world.ids.set(id, { firstSeq, arrival: event.now, time: event.now, lapsed: false });
  const stamp = event.options.producer;
  if (stamp) {
    const earlier = world.producer?.epoch === stamp.epoch ? world.producer.recent : [];
    const recent = [...earlier, { sequence: stamp.sequence, count, firstSeq }].slice(-REMEMBERED_BATCHES);
    const lapsed = earlier.length > 0 && world.producer?.lapsed === true;
    world.producer = { epoch: stamp.epoch, next: stamp.sequence + count, recent, time: event.now, lapsed };
  }
  allowUpkeep(world, event.now);
  return world;
}

/** The worlds that an append leads to. `exposed` means that a crash came before anything had synced it. */
export function applyAppend(world: World, event: Append, exposed: boolean): World[] {
  if (world.cut) return [world];
  const { answer, refusal } = event;
  const answers = possibleAnswers(world, event);
  const given = refusal ?? (answer?.duplicate ? answer.firstSeq : "stored");
  const complaint = () => `an append after ${world.lastSeq} got ${given}, not ${[...answers].join(" or ")}`;

  if (answer) {
    demand(answers.has(given), complaint);
    if (answer.duplicate) return [world];
    demand(answer.firstSeq === world.lastSeq + 1, () => `${answer.firstSeq} was given out after ${world.lastSeq}`);
    return exposed ? [store(fork(world), event), { ...world, cut: true }] : [store(world, event)];
  }
  if (refusal !== undefined && !["IO", "DISK_FULL", "LOCKED"].includes(refusal)) {
    // A refusal that died with its holder is worked out again, after the calls that were stored behind it.
    const isLostAnswer = event.wasRepeated && [...answers].some((each) => each !== "stored");
    demand(world.shaken || answers.has(refusal) || isLostAnswer, complaint);
    return [world];
  }
  world.shaken = true;
  if (refusal === "DISK_FULL" || refusal === "LOCKED") return [world];
  const stored = answers.has("stored") ? [store(fork(world), event)] : [];
  const storedThenLost = exposed && refusal === "IO" ? [{ ...fork(world), cut: true }] : [];
  if (refusal === "IO") world.limbo.push(event);
  return [...stored, world, ...storedThenLost];
}

/** The worlds in which recovery finds some of the appends that failed with IO. */
export function settleLimbo(world: World): World[] {
  let worlds = [world];
  for (const event of world.limbo.splice(0)) {
    worlds = worlds.flatMap((one) =>
      possibleAnswers(one, event).has("stored") ? [store(fork(one), event), one] : one,
    );
  }
  return worlds;
}
