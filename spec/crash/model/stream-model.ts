import { isDeepStrictEqual } from "node:util";
import { applyAppend, settleLimbo } from "./appends.js";
import {
  allowDeadLetters,
  applyAck,
  applyFetch,
  applyListing,
  applyRelease,
  applyRetry,
  applyTerm,
} from "./deliveries.js";
import { type Action, demand, type Event, type Observation, Violation } from "./events.js";
import { applyObservation } from "./observation.js";
import { allowUpkeep, applyCompaction, applyRemoval, applyStreamLimits, applySubjectLimit } from "./removal.js";
import { emptyWorld, fork, type World } from "./world.js";

/** Each call with an unknown outcome multiplies the worlds, so only the likeliest are followed past this number. */
const MAX_WORLDS = 20_000;

/** No world that was followed explains the stream, but one that was dropped might have. */
export class Undecided extends Error {}

/** Whether every append before this event was durable once it had its answer. */
function syncs(event: Event) {
  if (event.type === "remove") return (event.count ?? 0) > 0;
  return event.type === "flushed" || event.type === "compacted";
}

/** A change that resolved has happened. One that did not may have. */
function eitherWay(world: World, done: boolean | undefined, change: (world: World) => World) {
  return done ? [change(world)] : [change(fork(world)), world];
}

function apply(world: World, event: Event, exposed: boolean, letters: Set<string>): World[] {
  switch (event.type) {
    case "append":
      return applyAppend(world, event, exposed && event.interval);
    case "configure":
      return eitherWay(world, event.done, (changed) => {
        const fields = Object.entries({ ...changed.config, ...event.config });
        changed.config = Object.fromEntries(fields.filter(([, value]) => value !== null));
        changed.exists = true;
        allowUpkeep(changed, event.now);
        // As in JetStream, an update applies the stream's limits before the subjects'.
        applyStreamLimits(changed, false);
        applySubjectLimit(changed, event.done === true && !changed.cut);
        applyStreamLimits(changed, event.done === true && !changed.cut);
        return changed;
      });
    case "deleteStream":
      return eitherWay(world, event.done, () => emptyWorld(world.hasBudget));
    case "openConsumer":
      if (world.consumers.has(event.consumer)) return [world];
      return eitherWay(world, event.done, (changed) => {
        const nothingYet = {
          paused: false,
          retried: new Set<number>(),
          counts: new Map(),
          released: new Set<number>(),
          unseenCounts: new Map(),
          unseenUpTo: 0,
          acked: new Set<number>(),
          maybeAcked: new Set<number>(),
        };
        changed.consumers.set(event.consumer, { rules: event.rules, ...nothingYet });
        return changed;
      });
    case "deleteConsumer":
      return eitherWay(world, event.done, (changed) => {
        changed.consumers.delete(event.consumer);
        return changed;
      });
    case "pause":
      return eitherWay(world, event.done, (changed) => {
        Object.assign(changed.consumers.get(event.consumer) ?? {}, { paused: event.paused });
        return changed;
      });
    case "retry":
      return applyRetry(world, event);
    case "listed":
      applyListing(world, event);
      break;
    case "restart":
      world.cut = false;
      return settleLimbo(world);
    case "remove":
      applyRemoval(world, event);
      break;
    case "fetch":
      applyFetch(world, event);
      break;
    case "ack":
      applyAck(world, event);
      break;
    case "term":
      applyTerm(world, event, letters);
      break;
    case "release":
      applyRelease(world, event);
      break;
    case "compacted":
      applyCompaction(world, event.now);
      break;
  }
  return [world];
}

/**
 * The plain model of one stream. It takes down what happens, and when shown the stream it looks for
 * one way, within the store's promises, in which those events could have led there.
 */
export class StreamModel {
  #worlds: World[];
  #events: Event[] = [];
  #hasDroppedWorlds = false;

  constructor(hasBudget: boolean) {
    this.#worlds = [emptyWorld(hasBudget)];
  }

  /** How things stood at the last observation. */
  get known() {
    return this.#worlds[0];
  }

  /** Returns the event, for the caller to fill in the answer when it comes. */
  record<A extends Action>(action: A, now: number) {
    const event = { ...action, now };
    this.#events.push(event);
    return event;
  }

  /** The holder has died under a client, which repeats to the next one the calls that have had no answer. */
  noteTakeover(now: number) {
    const events = this.#events;
    const last = events.at(-1);
    const isPending = (event: Event) => event.type === "append" && !event.answer && !event.refusal;
    const lastRestart = events.findLastIndex(({ type }) => type === "restart");
    const firstPending = events.findIndex((event, index) => index > lastRestart && isPending(event));
    if (last?.type === "fetch" && !last.deliveries && !last.aborted) {
      // The old holder may have counted deliveries that it never sent.
      last.exhaustive = false;
      events.splice(-1, 0, { ...last }, { type: "restart", now });
    } else events.splice(firstPending < 0 ? events.length : firstPending, 0, { type: "restart", now });
  }

  /** The dead holder's answer was still on its way, so the takeover came after this append and not before it. */
  noteLateAnswer(event: Event) {
    const events = this.#events;
    const at = events.indexOf(event);
    const restart = events.findLastIndex(({ type }, index) => type === "restart" && index < at);
    if (restart >= 0) events.splice(at, 0, ...events.splice(restart, 1));
  }

  copy() {
    const copy = new StreamModel(false);
    copy.#worlds = this.#worlds;
    copy.#events = this.#events.map((event) => ({ ...event }));
    copy.#hasDroppedWorlds = this.#hasDroppedWorlds;
    return copy;
  }

  /** Goes through the events since the last time. `letters` are the dead letters that were found after them. */
  follow(letters: Set<string>) {
    const events = this.#events.splice(0);
    const lastSync = events.findLastIndex(syncs);
    const lastRestart = events.findLastIndex(({ type }) => type === "restart");
    // Copies of the model share the worlds from before.
    this.#worlds = this.#worlds.map(fork);
    for (const world of this.#worlds) allowDeadLetters(world, letters);
    for (const [index, event] of events.entries()) {
      this.#advance((world) => {
        const next = apply(world, event, index > lastSync && index < lastRestart, letters);
        for (const one of next) {
          allowDeadLetters(one, letters);
          allowUpkeep(one, event.now);
        }
        return next;
      });
    }
  }

  judge(seen: Observation | undefined, letters: Set<string>, now: number) {
    this.follow(letters);
    this.#advance((world) => {
      allowUpkeep(world, now);
      applyObservation(world, seen, now);
      return [world];
    });
    const worlds = this.#worlds;
    this.#worlds = worlds.filter(
      (world, index) => index === worlds.findIndex((other) => isDeepStrictEqual(other, world)),
    );
  }

  #advance(step: (world: World) => World[]) {
    // The likeliest world comes first, so the first complaint usually names the real fault.
    const complaints = new Set<string>();
    this.#worlds = this.#worlds.flatMap((world) => {
      try {
        return step(world);
      } catch (error) {
        if (!(error instanceof Violation)) throw error;
        complaints.add(error.message);
        return [];
      }
    });
    if (this.#worlds.length > MAX_WORLDS) {
      this.#worlds.length = MAX_WORLDS;
      this.#hasDroppedWorlds = true;
    }
    if (this.#worlds.length === 0 && this.#hasDroppedWorlds) throw new Undecided("Too many worlds to follow");
    demand(this.#worlds.length > 0, () => [...complaints].slice(0, 8).join("\n  or else "));
  }
}
