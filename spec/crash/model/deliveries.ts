// Every message is delivered at least once, none after its ack resolved, and none is skipped.

import { demand, type FetchEvent } from "./events.js";
import { drop, isUnwanted } from "./removal.js";
import { type ConsumerPlace, demandSame, matches, type World } from "./world.js";

function placeOf(world: World, consumer: string) {
  return world.consumers.get(consumer) as ConsumerPlace;
}

export function applyFetch(world: World, { consumer, deliveries, exhaustive }: FetchEvent) {
  const place = placeOf(world, consumer);
  if (!deliveries) {
    place.unseenUpTo = world.lastSeq;
    return;
  }
  const matching = world.entries.filter(({ sent }) => matches(place.rules.subjects, sent.subject));
  for (const delivery of deliveries) {
    const { seq, deliveryCount } = delivery;
    const entry = matching.find((candidate) => candidate.seq === seq);
    demand(!place.acked.has(seq), () => `${consumer} got ${seq} after its ack`);
    demand(entry, () => `${consumer} got ${seq}, which is removed, lost or not for it`);
    demandSame(delivery, entry);
    const before = place.counts.get(seq) ?? 0;
    demand(deliveryCount > before, () => `${consumer} got ${seq} with count ${deliveryCount}, after ${before}`);
    place.counts.set(seq, deliveryCount);
  }

  const given = deliveries.map(({ seq }) => seq);
  for (const { seq, doubtful } of matching) {
    if (doubtful || place.maybeAcked.has(seq) || given.includes(seq)) continue;
    demand(!exhaustive || world.cut, () => `${consumer} never got ${seq}, which it has not acked`);
    const skipped = seq < Math.max(...given) && seq > place.unseenUpTo && !place.counts.has(seq);
    demand(!skipped, () => `${consumer} skipped ${seq}`);
  }
}

export function applyAck(world: World, { consumer, seq, done }: { consumer: string; seq: number; done?: boolean }) {
  const place = placeOf(world, consumer);
  for (let covered = place.rules.ack === "all" ? 1 : seq; covered <= seq; covered++) {
    place.maybeAcked.add(covered);
    if (done) place.acked.add(covered);
  }
  if (world.config.retention === "workqueue") {
    for (const entry of world.entries) if (entry.seq === seq) entry.doubtful = true;
    if (done) drop(world, (entry) => entry.seq === seq);
  }
  if (world.config.retention === "interest" && done) {
    drop(world, (entry) => entry.seq === seq && isUnwanted(world, entry, "acked"));
  }
}
