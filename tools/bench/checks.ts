// A store that returns the wrong messages fails the run.

import type { Sample } from "./workloads.js";

export interface Stored {
  subject: string;
  data: Uint8Array;
}

export function check(holds: boolean, what: string): void {
  if (!holds) throw new Error(`A check failed: ${what}.`);
}

export function checkMessage(stored: Stored | undefined, sample: Sample): void {
  check(stored?.subject === sample.subject && sample.data.equals(stored.data), "a message came back changed");
}

/** A digest that depends on order, and is cheap enough to take inside a timed scan. */
export class Tally {
  count = 0;
  private digest = 0;

  static of(samples: Iterable<Sample>): Tally {
    const tally = new Tally();
    for (const { subject, data } of samples) tally.add(subject, data);
    return tally;
  }

  /** Takes the fields, not the message, so that each store's loop sees only its own kind of object. */
  add(subject: string, data: Uint8Array): void {
    this.count++;
    this.digest = (Math.imul(this.digest, 31) + subject.length + data.length + (data[data.length >> 1] | 0)) | 0;
  }

  checkEquals(expected: Tally): void {
    check(this.count === expected.count, `${this.count} messages came back, not ${expected.count}`);
    check(this.digest === expected.digest, "messages came back changed or out of order");
  }
}
