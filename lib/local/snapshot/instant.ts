// Finds an instant at which the state of every file is known, although they can only be looked at one by one.
//
// Whatever is found the same at two looks was so between them. So once a pass over all the probes finds no change, the
// start of that pass is an instant at which all held what they hold now. The first probe of a pass may even have grown,
// as the look at it is then the instant. Probes that change move to the front, so a busy file has to stand still only
// while the other busy files are looked at, and a single one never has to.

import { StoreError } from "../../message/errors.js";
import type { Pacer } from "../../util/pacer.js";
import type { SnapshotWriter } from "./snapshot.js";

/** After "changed", there may be other probes than before. */
export type Finding = "same" | "grown" | "changed";

/** Looks at one thing on the disk, and says how it compares with the last look. It does not fail. */
export type Probe = () => Finding | Promise<Finding>;

/** A writer that can be reached is paused after each run of so many passes that met a change. */
const PASSES_BEFORE_PAUSE = 4;
/** A pause that ran out before the files had been looked at is followed by a longer one, within these bounds. */
const [MIN_PAUSE_MS, MAX_PAUSE_MS] = [50, 5000];
/** The pause covers only the probes that have changed, until this many passes have failed. */
const PASSES_BEFORE_FULL_PAUSE = 32;
/** The search is given up once it has taken both this long and this many passes. */
const [GIVE_UP_MS, GIVE_UP_PASSES] = [30_000, 100];
/** A look takes about as long as decoding this many bytes. */
const LOOK_COST = 2048;

/** Looks until the probes all show one instant. `check` throws if the search is to stop. */
export async function findInstant(
  probes: () => Probe[],
  writer: SnapshotWriter,
  pacer: Pacer,
  check: () => void,
): Promise<void> {
  const deadline = performance.now() + GIVE_UP_MS;
  let order = probes();
  const busy = new Set<Probe>();
  const pause = new Pause(writer);
  try {
    for (let pass = 1; pass < GIVE_UP_PASSES || performance.now() < deadline; pass++) {
      check();
      if (pause.hasRunOut) await pause.end();
      if (pass % PASSES_BEFORE_PAUSE === 0) await pause.start();
      const [changed, same]: Probe[][] = [[], []];
      let [end, hasFailed, mustRelist] = [order.length, false, false];
      for (let at = 0; at < end; at++) {
        if (!hasFailed && at === busy.size && pass < PASSES_BEFORE_FULL_PAUSE) await pause.end();
        const finding = await order[at]();
        (finding === "same" ? same : changed).push(order[at]);
        mustRelist ||= finding === "changed";
        if (finding === "changed" || (finding === "grown" && at > 0)) {
          hasFailed = true;
          // A pass that has failed goes on for as long again, so that many changes cost few passes.
          end = Math.min(order.length, 2 * at + 2);
        }
        const turn = pacer.spend(LOOK_COST);
        if (turn) await turn;
      }
      if (!hasFailed) return;
      for (const probe of changed) busy.add(probe);
      for (const [at, probe] of [...changed, ...same].entries()) order[at] = probe;
      if (mustRelist) order = relisted(order, probes(), busy);
    }
  } finally {
    await pause.end();
  }
  throw tooBusy();
}

class Pause {
  readonly #writer: SnapshotWriter;
  #limitMs = MIN_PAUSE_MS;
  #startedAt: number | undefined;

  constructor(writer: SnapshotWriter) {
    this.#writer = writer;
  }

  get hasRunOut(): boolean {
    return this.#elapsedMs >= this.#limitMs;
  }

  get #elapsedMs(): number {
    return this.#startedAt === undefined ? 0 : performance.now() - this.#startedAt;
  }

  async start(): Promise<void> {
    if (this.#startedAt !== undefined) return;
    this.#startedAt = performance.now();
    await this.#writer.pauseWrites?.(this.#limitMs);
  }

  async end(): Promise<void> {
    if (this.#startedAt === undefined) return;
    if (this.hasRunOut) this.#limitMs = Math.min(2 * this.#elapsedMs, MAX_PAUSE_MS);
    this.#startedAt = undefined;
    await this.#writer.pauseWrites?.(0);
  }
}

export function tooBusy(): StoreError {
  const problem = "The store's files kept changing, so they could not be copied as they were at one instant";
  const wayOut =
    "Try again, to a faster disk if you can, or from the process that writes it or a shared client of that";
  return new StoreError("IO", `${problem}. ${wayOut}.`);
}

/** Keeps the busy probes at the front, in their order. */
function relisted(order: Probe[], probes: Probe[], busy: Set<Probe>): Probe[] {
  const present = new Set(probes);
  for (const probe of busy) if (!present.has(probe)) busy.delete(probe);
  return [...order.filter((probe) => busy.has(probe)), ...probes.filter((probe) => !busy.has(probe))];
}
