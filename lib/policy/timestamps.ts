// Counts the timestamps that a restore or an import had to raise, or found far in the future, so that it can say so.

// The clocks of two sound machines are closer than this.
const FAR_AHEAD_MS = 60_000;

export class TimestampTally {
  /** How many timestamps were earlier than the one before them, and were raised to it. */
  raised = 0;
  /** How many timestamps were far ahead of the clock. */
  future = 0;
  /** The stream's newest timestamp. */
  lastTime: number;
  readonly #now: number;

  constructor(lastTime: number, now: number) {
    this.lastTime = lastTime;
    this.#now = now;
  }

  get isRemarkable(): boolean {
    return this.raised > 0 || this.future > 0;
  }

  /** What an import tells its user. */
  get remarks(): string[] {
    const remarks: string[] = [];
    if (this.raised > 0)
      remarks.push(`Timestamps raised to the one before them, because timestamps never decrease: ${this.raised}.`);
    if (this.future > 0) {
      const problem = `Timestamps in the future, up to ${new Date(this.lastTime).toISOString()}: ${this.future}.`;
      remarks.push(
        `${problem} New messages carry that timestamp until the clock reaches it, but still expire on time.`,
      );
    }
    return remarks;
  }

  /** Counts a message that came with one timestamp and was stored with another, or with the same. */
  add(given: number, stored: number = Math.max(given, this.lastTime)): void {
    if (stored > given) this.raised++;
    if (given > this.#now + FAR_AHEAD_MS) this.future++;
    this.lastTime = Math.max(this.lastTime, stored);
  }
}
