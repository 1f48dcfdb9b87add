import type { StoreError } from "../message/errors.js";
import type { Bell } from "./bell.js";
import type { ConsumerHost } from "./host.js";
import type { Recorder } from "./recorder.js";
import type { AckState } from "./state/ack-state.js";
import type { Timetable } from "./timetable.js";

/** What the pieces of one consumer share. */
export interface Parts {
  readonly name: string;
  readonly host: ConsumerHost;
  readonly ackState: AckState;
  readonly recorder: Recorder;
  readonly timetable: Timetable;
  readonly bell: Bell;
  /** Whether any of the stream's consumers has yet to ack this message. */
  isNeeded(seq: number, subject: string): boolean;
  /** Set while a worker waits for a pending message to be settled. */
  blocked: boolean;
  /** Set once the consumer is closed or deleted. */
  ended: StoreError | undefined;
}

/** Wakes the workers that a pending message was holding back. */
export function unblock(parts: Parts): void {
  if (!parts.blocked) return;
  parts.blocked = false;
  parts.bell.ring();
}
