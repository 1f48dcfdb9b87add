// Which messages must go, and which may. Doubt spreads: a limit may or may not have counted a doubtful message.

import { demand, type RemoveEvent, type Sent } from "./events.js";
import { type Entry, matches, type World } from "./world.js";

const DAY_MS = 86_400_000;
export const DUPLICATE_WINDOW_MS = 120_000;

export const keyOf = ({ sent }: Entry) => `${sent.subject} ${sent.key}`;

export function drop(world: World, gone: (entry: Entry) => boolean) {
  world.entries = world.entries.filter((entry) => !gone(entry));
}

export function discardsOld({ config }: World) {
  return (config.discard ?? (config.retention === "workqueue" ? "new" : "old")) === "old";
}

export function isExpired({ config }: World, entry: Entry, now: number) {
  return now - entry.arrival >= Math.min(entry.sent.ttlMs ?? Infinity, config.maxAgeMs ?? Infinity);
}

/** Keeps the newest of `entries` that weigh up to `limit`. Without `surely`, the others only become doubtful. */
function keepNewest(world: World, entries: Entry[], limit: number, surely: boolean, weigh = (_: Entry) => 1) {
  const gone = new Set<Entry>();
  let [certain, possible] = [0, 0];
  for (const entry of entries.toReversed()) {
    const [weight, wasCertain] = [weigh(entry), !entry.doubtful];
    if (surely && certain + weight > limit) gone.add(entry);
    if (possible + weight > limit) entry.doubtful = true;
    possible += weight;
    if (wasCertain) certain += weight;
  }
  drop(world, (entry) => gone.has(entry));
}

export function applySubjectLimit(world: World, surely: boolean) {
  const limit = world.config.maxMessagesPerSubject;
  if (!limit) return;
  for (const subject of new Set(world.entries.map(({ sent }) => sent.subject))) {
    const entries = world.entries.filter(({ sent }) => sent.subject === subject);
    keepNewest(world, entries, limit, surely);
  }
}

export function applyStreamLimits(world: World, surely: boolean) {
  const { maxMessages, maxBytes } = world.config;
  if (!discardsOld(world)) return;
  if (maxMessages) keepNewest(world, world.entries, maxMessages, surely);
  if (maxBytes) keepNewest(world, world.entries, maxBytes, surely, ({ bytes }) => bytes);
}

/** Casts doubt on whatever the background may remove from now on. */
export function allowUpkeep(world: World, now: number) {
  const { compaction, retention, maxAgeMs } = world.config;
  const replacedKeys = new Set<string>();
  const expiredKeys = new Set<string>();
  let latestPossibleArrival = now;
  for (const entry of world.entries.toReversed()) {
    // A message is at least as old as any later one, whatever the clock said when it arrived.
    latestPossibleArrival = Math.min(latestPossibleArrival, entry.arrival);
    if (isExpired(world, entry, now)) entry.doubtful = true;
    if (retention === "interest" && isUnwanted(world, entry, "maybeAcked")) entry.doubtful = true;
    // What a stream takes on disk is the store's own affair.
    if (world.config.maxDiskBytes && discardsOld(world)) entry.doubtful = true;
    if (world.hasBudget && discardsOld(world) && retention !== "workqueue") entry.doubtful = true;
    // Only a compacted stream promises that a tombstone does not expire before what it deletes.
    if (!compaction && isExpired(world, entry, now)) entry.spentTombstone = false;
    if (!compaction) continue;
    if (expiredKeys.has(keyOf(entry))) entry.doubtful = true;
    if (isExpired(world, entry, now)) expiredKeys.add(keyOf(entry));
    if (replacedKeys.has(keyOf(entry))) entry.doubtful = true;
    // Only a message that has reached the minimum lag may replace older ones.
    if (now - latestPossibleArrival >= (compaction.minLagMs ?? 0)) replacedKeys.add(keyOf(entry));
  }
  for (const id of world.ids.values()) {
    // When the clock is set back, a window may run from there.
    id.time = Math.min(id.time, now);
    if (now - id.time >= Math.min(DUPLICATE_WINDOW_MS, maxAgeMs ?? Infinity)) id.lapsed = true;
    // To keep to its cap, a stream gives up the ids of removed messages early.
    if (world.config.maxDiskBytes || world.hasBudget) id.lapsed = true;
  }
  if (world.producer && now - world.producer.time >= DAY_MS) world.producer.lapsed = true;
  for (const entry of compaction ? world.entries : []) {
    entry.horizon = Math.min(entry.horizon, now + (compaction?.tombstoneRetentionMs ?? DAY_MS));
    const spent = entry.sent.data === null && now >= entry.horizon;
    if (spent && !entry.doubtful) entry.doubtful = entry.spentTombstone = true;
  }
}

export function isUnwanted(world: World, { seq, sent }: Entry, acks: "acked" | "maybeAcked") {
  return [...world.consumers.values()].every(
    (place) => !matches(place.rules.subjects, sent.subject) || place[acks].has(seq),
  );
}

/** After `compact()`, nothing that is surely superseded may be left. */
export function applyCompaction(world: World, now: number) {
  if (world.config.compaction?.minLagMs || world.lastTime > now) return;
  const newest = new Map(world.entries.filter(({ doubtful }) => !doubtful).map((entry) => [keyOf(entry), entry.seq]));
  drop(world, (entry) => entry.seq < (newest.get(keyOf(entry)) ?? 0));
}

export function selects(what: RemoveEvent["what"], seq: number, sent: Sent) {
  const inRange = seq === (what.seq ?? seq) && seq < (what.beforeSeq ?? Infinity);
  return inRange && matches(what.subject ?? ">", sent.subject) && (what.key === undefined || what.key === sent.key);
}

/** In a compacted stream, the deletion of a key's newest message takes the older ones. */
function dropOlderValues(world: World, deleted: Entry, surely: boolean) {
  const others = world.entries.filter((entry) => entry !== deleted && keyOf(entry) === keyOf(deleted));
  const newer = others.filter(({ seq }) => seq > deleted.seq);
  if (newer.some(({ doubtful }) => !doubtful)) return;
  for (const entry of others) if (entry.seq < deleted.seq) entry.doubtful = true;
  if (surely && newer.length === 0) drop(world, (entry) => others.includes(entry));
}

/** `keep` spares the newest matches wherever `beforeSeq` ends. */
export function applyRemoval(world: World, { what, done, count }: RemoveEvent) {
  const matching = world.entries.filter(({ seq, sent }) => selects({ ...what, beforeSeq: undefined }, seq, sent));
  const unspared = (entries: Entry[]) =>
    entries
      .slice(0, Math.max(0, entries.length - (what.keep ?? 0)))
      .filter(({ seq }) => seq < (what.beforeSeq ?? Infinity));
  const [possible, certain] = [unspared(matching), unspared(matching.filter(({ doubtful }) => !doubtful))];
  if (count !== undefined && !world.cut) {
    const plausible = count >= certain.length && count <= possible.length;
    demand(plausible, () => `${JSON.stringify(what)} removed ${count}, not ${certain.length} to ${possible.length}`);
  }
  if (what.seq !== undefined && world.config.compaction) {
    for (const deleted of possible) dropOlderValues(world, deleted, done && !world.cut && certain.includes(deleted));
  }
  const goneUpTo = what.keep ? (certain.at(-1)?.seq ?? 0) : Infinity;
  for (const entry of possible) Object.assign(entry, { doubtful: true, spentTombstone: false });
  if (done && !world.cut) drop(world, (entry) => entry.seq <= goneUpTo && possible.includes(entry));
}
