import { isDeepStrictEqual } from "node:util";
import { demand, type Observation } from "./events.js";
import { allowUpkeep, applyStreamLimits, applySubjectLimit, isExpired, keyOf } from "./removal.js";
import { demandSame, type World } from "./world.js";

/** Throws unless the stream could show this in this world. What it shows is durable, so that settles every doubt. */
export function applyObservation(world: World, seen: Observation | undefined, now: number) {
  demand(world.exists === (seen !== undefined), () => (seen ? "a deleted stream is back" : "the stream is lost"));
  if (!seen) return;
  const { config, state, messages, consumerNames } = seen;
  demand(isDeepStrictEqual({ ...config }, world.config), () => `the config is ${JSON.stringify(config)}`);
  demand(state.lastSeq === world.lastSeq, () => `lastSeq is ${state.lastSeq}, not ${world.lastSeq}`);
  const consumers = [...world.consumers.keys()].sort().join();
  demand(
    consumerNames.toSorted().join() === consumers,
    () => `the consumers are [${consumerNames}], not [${consumers}]`,
  );

  const shown = new Map(messages.map((message) => [message.seq, message]));
  const live = world.entries.filter(({ seq }) => shown.has(seq));
  const [found, known] = [messages, live].map((list) => list.map(({ seq }) => seq).join());
  demand(found === known, () => `[${found}] are there, but only [${known}] of them may be, once each and in order`);
  for (const entry of world.entries) {
    const message = shown.get(entry.seq);
    if (message) {
      demandSame(message, entry);
      demand(!isExpired(world, entry, now), () => `${entry.seq} has expired but is returned`);
    } else {
      demand(entry.doubtful, () => `${entry.seq} is lost`);
      const revived =
        entry.spentTombstone && live.find((older) => older.seq < entry.seq && keyOf(older) === keyOf(entry));
      demand(!revived, () => `tombstone ${entry.seq} went before what it deletes`);
    }
  }

  const bytes = live.reduce((total, entry) => total + entry.bytes, 0);
  const firstSeq = live[0]?.seq ?? (world.lastSeq === 0 ? state.firstSeq : world.lastSeq + 1);
  const agrees = state.messages === live.length && state.bytes === bytes && state.firstSeq === firstSeq;
  demand(agrees, () => `the state is ${JSON.stringify(state)}, but [${found}] take ${bytes} bytes`);

  world.entries = live.map((entry) => ({ ...entry, doubtful: false, spentTombstone: false }));
  applySubjectLimit(world, true);
  applyStreamLimits(world, true);
  demand(world.entries.length === live.length, () => `[${found}] are more than ${JSON.stringify(config)} allows`);
  world.shaken = false;
  allowUpkeep(world, now);
}
