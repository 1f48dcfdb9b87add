// Every message is delivered at least once, none after its ack resolved, and none is skipped. None comes before
// its time, nor, if its consumer is ordered, beside or ahead of another of its key. A delivery is spent
// only if it was seen or a crash hid it, and a message leaves for the dead letters only with its copy made.

import { demand, type FetchEvent, type ListedEvent, letterOf, type ReplyEvent, type RetryEvent } from "./events.js";
import { drop, isUnwanted, keyOf } from "./removal.js";
import { type ConsumerPlace, deliverAtOf, demandSame, type Entry, fork, matches, type World } from "./world.js";

function placeOf(world: World, consumer: string) {
  return world.consumers.get(consumer) as ConsumerPlace;
}

function mostDeliveries({ counts, unseenCounts }: ConsumerPlace, seq: number) {
  return (counts.get(seq) ?? 0) + (unseenCounts.get(seq) ?? 0);
}

function mayBeExhausted(place: ConsumerPlace, seq: number) {
  return mostDeliveries(place, seq) >= (place.rules.maxDeliver ?? Infinity);
}

function countUnseen({ unseenCounts }: ConsumerPlace, seq: number) {
  unseenCounts.set(seq, (unseenCounts.get(seq) ?? 0) + 1);
}

function viewOf(world: World, place: ConsumerPlace, now: number) {
  return {
    matching: world.entries.filter(({ sent }) => matches(place.rules.subjects, sent.subject)),
    isDue: (entry: Entry) => (deliverAtOf(entry) ?? now) <= now || place.retried.has(entry.seq),
    isOwed: ({ seq, doubtful }: Entry) => !doubtful && !place.maybeAcked.has(seq) && !mayBeExhausted(place, seq),
  };
}

export function applyListing(world: World, { consumer, jobs, now }: ListedEvent & { now: number }) {
  const place = placeOf(world, consumer);
  const { matching, isDue, isOwed } = viewOf(world, place, now);
  for (const [at, { seq, subject, state, deliveryCount }] of jobs.entries()) {
    const entry = matching.find((each) => each.seq === seq && each.sent.subject === subject);
    const isRight =
      entry &&
      !place.acked.has(seq) &&
      seq > (jobs[at - 1]?.seq ?? 0) &&
      deliveryCount <= mostDeliveries(place, seq) &&
      (state !== "delayed" || !isDue(entry)) &&
      (state !== "exhausted" || mayBeExhausted(place, seq));
    demand(isRight, () => `${consumer} lists ${JSON.stringify(jobs[at])}`);
  }
  for (const entry of world.cut ? [] : matching) {
    const { seq, doubtful } = entry;
    const isKept = place.rules.keepsExhausted && !doubtful && !place.maybeAcked.has(seq);
    const mustShow = (isOwed(entry) || isKept) && ((place.counts.get(seq) ?? 0) > 0 || !isDue(entry));
    demand(!mustShow || jobs.some((job) => job.seq === seq), () => `${consumer} does not list ${seq}`);
  }
}

export function applyRetry(world: World, { consumer, seq, isRetried, now }: RetryEvent & { now: number }): World[] {
  const place = placeOf(world, consumer);
  const { matching, isDue, isOwed } = viewOf(world, place, now);
  const entry = matching.find((each) => each.seq === seq);
  if (!entry || place.acked.has(seq) || isRetried === false) {
    demand(!isRetried, () => `${consumer} retried ${seq}, which is settled, removed or not for it`);
    const isDelayed = entry && isOwed(entry) && !isDue(entry) && mostDeliveries(place, seq) === 0;
    demand(
      !isDelayed || place.released.has(seq) || world.cut,
      () => `${consumer} did not retry ${seq}, which is delayed`,
    );
    return [world];
  }
  const [due, revived] = [fork(world), fork(world)];
  if (!isDue(entry)) placeOf(due, consumer).retried.add(seq);
  const { retried, counts, unseenCounts } = placeOf(revived, consumer);
  retried.add(seq);
  for (const each of [counts, unseenCounts]) each.delete(seq);
  const hasDeliveriesLeft = (place.counts.get(seq) ?? 0) < (place.rules.maxDeliver ?? Infinity);
  return [
    ...(place.rules.keepsExhausted && mayBeExhausted(place, seq) ? [revived] : []),
    ...(hasDeliveriesLeft || !place.rules.keepsExhausted ? [due] : []),
    ...(isRetried ? [] : [world]),
  ];
}

export function applyFetch(
  world: World,
  { consumer, deliveries, exhaustive, aborted, now }: FetchEvent & { now: number },
) {
  const place = placeOf(world, consumer);
  if (!deliveries) {
    place.unseenUpTo = world.lastSeq;
    for (const { seq } of aborted ? [] : world.entries) countUnseen(place, seq);
    return;
  }
  if (place.paused) return demand(deliveries.length === 0, () => `${consumer} got ${deliveries[0].seq} while paused`);
  const { matching, isDue, isOwed } = viewOf(world, place, now);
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
      const comesFirst =
        place.counts.has(other.seq) ||
        (other.seq < seq && other.sent.delayMs === undefined && !place.retried.has(other.seq));
      demand(!comesFirst, () => `${consumer} got ${seq} before it had settled ${other.seq}, of the same key`);
    }
    const before = place.counts.get(seq) ?? 0;
    const most = Math.min(mostDeliveries(place, seq) + 1, place.rules.maxDeliver ?? Infinity);
    demand(
      deliveryCount > before && deliveryCount <= most,
      () => `${consumer} got ${seq} with count ${deliveryCount}, after ${before}`,
    );
    place.counts.set(seq, deliveryCount);
    place.unseenCounts.delete(seq);
    place.released.delete(seq);
  }

  // After a crash, a message gets its last delivery alone.
  const mayBeAlone = deliveries.length === 1 && deliveries[0].deliveryCount === place.rules.maxDeliver;
  const given = deliveries.map(({ seq }) => seq);
  for (const entry of matching.filter(isOwed).filter(isDue)) {
    const { seq, sent } = entry;
    if ([entry, ...ofSameKey(entry)].some((each) => given.includes(each.seq))) continue;
    // Its key is taken until the dead letter is stored.
    if (ofSameKey(entry).some((other) => mayBeExhausted(place, other.seq) && !place.acked.has(other.seq))) continue;
    demand(!exhaustive || mayBeAlone || world.cut, () => `${consumer} never got ${seq}, which it has not acked`);
    if (place.rules.ordered || sent.delayMs !== undefined || place.retried.has(seq)) continue;
    const skipped = seq < Math.max(...given) && seq > place.unseenUpTo && !place.counts.has(seq);
    demand(!skipped, () => `${consumer} skipped ${seq}`);
  }
}

export function applyRelease(world: World, { consumer, seq, done }: ReplyEvent) {
  const place = placeOf(world, consumer);
  place.counts.set(seq, (place.counts.get(seq) ?? 1) - 1);
  place.released.add(seq);
  if (!done) countUnseen(place, seq);
}

/** `letters` are the dead letters that were found later. Without its letter, a `term` cannot have taken effect. */
export function applyTerm(world: World, event: ReplyEvent, letters: Set<string>) {
  const entry = world.entries.find(({ seq }) => seq === event.seq);
  // A message that upkeep removes before its `term` is settled by that, with nothing left to copy.
  const needsLetter = entry && !entry.doubtful && !placeOf(world, event.consumer).rules.keepsExhausted;
  if (!needsLetter || hasLetter(letters, event.consumer, entry)) applyAck(world, event);
  else demand(!event.done, () => `${event.seq} was given up, but is not among the dead letters`);
}

/** A message that has had its last delivery is settled in the background, but never without its letter. */
export function allowDeadLetters(world: World, letters: Set<string>) {
  for (const [consumer, place] of letters.size > 0 ? world.consumers : []) {
    for (const entry of world.entries) {
      if (mayBeExhausted(place, entry.seq) && hasLetter(letters, consumer, entry))
        applyAck(world, { type: "ack", consumer, seq: entry.seq, troubled: false });
    }
  }
}

function hasLetter(letters: Set<string>, consumer: string, { sent }: Entry) {
  return letters.has(letterOf(consumer, sent.data, sent.headers));
}

export function applyAck(world: World, { consumer, seq, done, troubled }: ReplyEvent) {
  const place = placeOf(world, consumer);
  for (let covered = place.rules.ack === "all" ? 1 : seq; covered <= seq; covered++) {
    const isDelayed = covered < seq && world.entries.some((entry) => entry.seq === covered && entry.sent.delayMs);
    // A cumulative ack settles a delayed message only if that was delivered first.
    if (!isDelayed || place.counts.has(covered) || covered <= place.unseenUpTo) place.maybeAcked.add(covered);
    // Nor need it settle one that may have been handed back.
    const mayBeBack = covered < seq && (covered <= place.unseenUpTo || place.released.has(covered));
    if (done && !isDelayed && !mayBeBack) place.acked.add(covered);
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
