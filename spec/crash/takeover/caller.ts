// Makes random changes to a subject that only it uses, many at once, and predicts every answer from their order.

import { expect } from "vitest";
import type { Random } from "../../support/random.js";

const SMALL_LIMIT = 100;

export class Caller {
  readonly subject: string;
  readonly streamName: string;
  /** What the subject holds after each call, as the marks of its messages. */
  readonly states: string[][] = [[]];
  /** The position in `states` up to which calls have been answered. */
  answered = 0;
  /** The sequence that each append was said to have. */
  readonly seqs = new Map<string, number>();
  readonly #stream;
  readonly #random: Random;
  readonly #ownsConfig: boolean;
  readonly #ids: string[] = [];
  #isLimited = false;
  #made = 0;

  constructor(stream, subject: string, random: Random, ownsConfig: boolean) {
    this.subject = subject;
    this.streamName = stream.name;
    this.#stream = stream;
    this.#random = random;
    this.#ownsConfig = ownsConfig;
  }

  get #living() {
    return this.states[this.states.length - 1];
  }

  /** Makes one call at once, and resolves when its answer has proved right. */
  async call() {
    const steps = [this.#append, this.#append, this.#append, this.#conditional, this.#duplicate, this.#batch];
    const step = this.#random.pick([
      ...steps,
      this.#delete,
      this.#purge,
      this.#ownsConfig ? this.#update : this.#append,
    ]);
    const [living, checked] = step.call(this);
    const position = this.states.push(living) - 1;
    const hasChanged = living !== this.states[position - 1];
    await checked;
    if (hasChanged) this.answered = Math.max(this.answered, position);
  }

  #newMark() {
    return `${this.subject}/${++this.#made}`;
  }

  #stored(mark: string, options = {}, padding = 0) {
    const append = this.#stream.append(this.subject, mark.padEnd(padding), options);
    const checked = append.then(({ seq, duplicate }) => {
      expect(duplicate, mark).toBe(false);
      this.seqs.set(mark, seq);
    });
    return [[...this.#living, mark], checked];
  }

  /** A refusal that the old holder did not live to send may come as `BACKPRESSURE`, if its reason has passed. */
  #refused(call, code: string) {
    const check = (error) => expect([code, "BACKPRESSURE"], error.message).toContain(error.code);
    return [this.#living, call.then(() => expect.unreachable(`expected ${code}`), check)];
  }

  #append() {
    const [mark, padding] = [this.#newMark(), this.#random.pick([0, 0, 700])];
    if (this.#isLimited && padding > SMALL_LIMIT)
      return this.#refused(this.#stream.append(this.subject, mark.padEnd(padding)), "MESSAGE_TOO_LARGE");
    if (this.#random.chance(0.7)) return this.#stored(mark, undefined, padding);
    this.#ids.push(mark);
    return this.#stored(mark, { id: mark }, padding);
  }

  #conditional() {
    const [mark, options] = [this.#newMark(), { expectLastSubjectSeq: 0 }];
    if (this.#living.length === 0) return this.#stored(mark, options);
    return this.#refused(this.#stream.append(this.subject, mark, options), "WRONG_LAST_SEQ");
  }

  #duplicate() {
    if (this.#ids.length === 0) return this.#append();
    const id = this.#random.pick(this.#ids);
    const append = this.#stream.append(this.subject, "never stored", { id });
    const check = (result) => expect(result).toEqual({ seq: this.seqs.get(id) ?? result.seq, duplicate: true });
    return [this.#living, append.then(check)];
  }

  #batch() {
    const marks = Array.from({ length: 1 + this.#random.below(3) }, () => this.#newMark());
    const messages = marks.map((data) => ({ subject: this.subject, data }));
    const mixes = this.#ids.length > 0 && this.#random.chance(0.3);
    const duplicate = mixes ? [{ subject: this.subject, data: "never stored", id: this.#ids[0] }] : [];
    const checked = this.#stream.appendBatch([...duplicate, ...messages], { skipDuplicates: true }).then((result) => {
      expect(result).toMatchObject({ lastSeq: result.firstSeq + marks.length - 1, duplicate: false });
      expect(result.results?.map((each) => each.duplicate)).toEqual(
        mixes ? [true, ...marks.map(() => false)] : undefined,
      );
      for (const [at, mark] of marks.entries()) this.seqs.set(mark, result.firstSeq + at);
    });
    return [[...this.#living, ...marks], checked];
  }

  #delete() {
    if (this.seqs.size === 0) return this.#append();
    const [mark, seq] = this.#random.pick([...this.seqs].slice(-4));
    const lives = this.#living.includes(mark);
    const deletion = this.#stream.delete(seq, { erase: this.#random.chance(0.1) });
    const checked = deletion.then((removed) => expect(removed, mark).toBe(lives));
    return [lives ? this.#living.filter((each) => each !== mark) : this.#living, checked];
  }

  #purge() {
    const keep = this.#random.pick([0, 0, 2]);
    const count = Math.max(0, this.#living.length - keep);
    const checked = this.#stream.purge({ subject: this.subject, keep }).then((removed) => expect(removed).toBe(count));
    return [count > 0 ? this.#living.slice(count) : this.#living, checked];
  }

  #update() {
    this.#isLimited = !this.#isLimited;
    return [this.#living, this.#stream.update({ maxMessageSize: this.#isLimited ? SMALL_LIMIT : null })];
  }
}
