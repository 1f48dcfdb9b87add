import { STREAM_NAMES, type StreamName } from "../history.js";
import { BucketModel } from "./bucket-model.js";
import { demand, type Observation, within } from "./events.js";
import { ScheduleModel, type Ticks } from "./schedule-model.js";
import { StreamModel } from "./stream-model.js";

/** All that a store shows. */
export interface Picture {
  streams: Partial<Record<StreamName, Observation>>;
  /** The dead letters, as `letterOf` names them. */
  letters: Set<string>;
  bucket: Map<string, string>;
  /** The marks in the stream that `redrive` takes from, and in the one that it moves them to. */
  toRedrive: string[];
  redriven: string[];
  ticks?: Ticks;
}

/** The plain model of a whole store. Judging moves it on, so whatever only looks at the store is shown to a copy. */
export class StoreModel {
  streams: Record<StreamName, StreamModel>;
  bucket = new BucketModel();
  schedule = new ScheduleModel();
  /** Marks of the letters that have been stored for `redrive` to move. */
  toRedrive: string[] = [];
  /** Marks of payloads that must be in no file, apart from the dead letters, where an erase does not reach. */
  erased: string[] = [];
  #letters = new Set<string>();

  constructor(hasBudget: boolean) {
    this.streams = { S: new StreamModel(hasBudget), T: new StreamModel(hasBudget) };
  }

  /** The model as of now. A call that has no answer yet never gets one in the copy. */
  copy() {
    const copy = new StoreModel(false);
    copy.streams = { S: this.streams.S.copy(), T: this.streams.T.copy() };
    copy.bucket = this.bucket.copy();
    copy.schedule = this.schedule.copy();
    copy.toRedrive = [...this.toRedrive];
    copy.erased = [...this.erased];
    copy.#letters = this.#letters;
    return copy;
  }

  note(type: "flushed" | "timePassed" | "restart", now: number) {
    for (const name of STREAM_NAMES) this.streams[name].record({ type }, now);
    this.bucket.note(type, now);
    this.schedule.note(now);
  }

  judge({ streams, letters, bucket, toRedrive, redriven, ticks }: Picture, now: number) {
    for (const name of STREAM_NAMES)
      within(`Stream ${name}`, () => this.streams[name].judge(streams[name], letters, now));
    this.bucket.judge(bucket, now);
    this.schedule.judge(ticks ?? { lastSeq: 0 }, now);
    for (const letter of this.#letters) demand(letters.has(letter), () => `the dead letter of ${letter} is lost`);
    this.#letters = letters;
    demand(new Set(redriven).size === redriven.length, () => `a dead letter was moved twice: ${redriven}`);
    for (const mark of this.toRedrive)
      demand(toRedrive.includes(mark) || redriven.includes(mark), () => `the dead letter ${mark} is lost`);
  }
}
