// Every message is delivered at least once, none after its ack resolved, and none is skipped. None comes before
// its time, nor, if its consumer is ordered, beside or ahead of another of its key.

import { demand, type FetchEvent } from "./events.js";
import { drop, isUnwanted, keyOf } from "./removal.js";
import { type ConsumerPlace, deliverAtOf, demandSame, type Entry, matches, type World } from "./world.js";

function placeOf(world: World, consumer: string) {
  return world.consumers.get(consumer) as ConsumerPlace;
}

export function applyFetch(world: World, { consumer, deliveries, exhaustive, now }: FetchEvent & { now: number }) {
  const place = placeOf(world, consumer);
  if (!deliveries) {
    place.unseenUpTo = world.lastSeq;
    return;
  }
  const matching = world.entries.filter(({ sent }) => matches(place.rules.subjects, sent.subject));
  const isDue = (entry: Entry) => (deliverAtOf(entry) ?? now) <= now;
  const isOwed = ({ seq, doubtful }: Entry) => !doubtful && !place.maybeAcked.has(seq);
  const ofSameKey = (entry: Entry) =>
    place.rules.ordered ? matching.filter((other) => other !== entry && keyOf(other) === keyOf(entry)) : [];
  for (const delivery of deliveries) {
    const { seq, deliveryCount } = delivery;
    const entry = matching.find((candidate) => candidate.seq === seq);
    demand(!place.acked.has(seq), () => `${consumer} got ${seq} after its ack`);
    demand(entry, () => `${consumer} got ${seq}, which is removed, lost or not for it`);
    demandSame(delivery, entry);
    demand(deliveryCount > 1 || isDue(entry), () => `${consumer} got ${seq} early`);
    for (const other of ofSameKey(entry).filter(isOwed)) {
      const comesFirst = place.counts.has(other.seq) || (other.seq < seq && other.sent.delayMs === undefined);
      demand(!comesFirst, () => `${consumer} got ${seq} before it had settled ${other.seq}, of the same key`);
    }
    const before = place.counts.get(seq) ?? 0;
    demand(deliveryCount > before, () => `${consumer} got ${seq} with count ${deliveryCount}, after ${before}`);
    place.counts.set(seq, deliveryCount);
  }

  const given = deliveries.map(({ seq }) => seq);
  for (const entry of matching.filter(isOwed).filter(isDue)) {
    const { seq, sent } = entry;
    if ([entry, ...ofSameKey(entry)].some((each) => given.includes(each.seq))) continue;
    demand(!exhaustive || world.cut, () => `${consumer} never got ${seq}, which it has not acked`);
    if (place.rules.ordered || sent.delayMs !== undefined) continue;
    const skipped = seq < Math.max(...given) && seq > place.unseenUpTo && !place.counts.has(seq);
    demand(!skipped, () => `${consumer} skipped ${seq}`);
  }
}

export function applyAck(
  world: World,
  { consumer, seq, done, troubled }: { consumer: string; seq: number; done?: boolean; troubled?: boolean },
) {
  const place = placeOf(world, consumer);
  for (let covered = place.rules.ack === "all" ? 1 : seq; covered <= seq; covered++) {
    const isDelayed = covered < seq && world.entries.some((entry) => entry.seq === covered && entry.sent.delayMs);
    // A cumulative ack settles a delayed message only if that was delivered first.
    if (!isDelayed || place.counts.has(covered) || covered <= place.unseenUpTo) place.maybeAcked.add(covered);
    if (done && !isDelayed) place.acked.add(covered);
  }
  if (world.config.retention === "workqueue") {
    for (const entry of world.entries) if (entry.seq === seq) entry.doubtful = true;
    if (done) drop(world, (entry) => entry.seq === seq);
  }
  if (world.config.retention === "interest" && done) {
    // An ack stands even if the disk fails the removal that follows it.
    const goes = (entry: Entry) => entry.seq === seq && isUnwanted(world, entry, "acked");
    if (troubled) for (const entry of world.entries.filter(goes)) entry.doubtful = true;
    else drop(world, goes);
  }
}
