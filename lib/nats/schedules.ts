// The subjects on which delayed messages wait in a JetStream stream.
//
// A delayed message is stored as one of the server's schedules. A subject holds only one schedule, so each waits on
// a subject of its own, which ends in its real one so that filters can find it:
//
//   $BLK-DELAYED.STREAM.RANDOM.orders.eu.42
//
// When it is due, the server appends a copy on the real subject and removes the schedule.

const PREFIX = "$BLK-DELAYED.";
const BEFORE_REAL_SUBJECT = /^\$BLK-DELAYED\.[^.]+\.[^.]+\./;

export const SCHEDULE = "Nats-Schedule";
/** The server puts this header on the copy that it appends. */
export const SCHEDULER = "Nats-Scheduler";

export function waitingSubjectOf(stream: string, token: string, subject: string): string {
  return `${PREFIX}${stream}.${token}.${subject}`;
}

/** The filter for the waiting messages whose real subjects match `filter`. */
export function waitingFilterOf(stream: string, filter = ">"): string {
  return waitingSubjectOf(stream, "*", filter);
}

export function isWaitingSubject(stored: string): boolean {
  return stored.startsWith(PREFIX);
}

/** The subject that the application gave a message. */
export function realSubjectOf(stored: string): string {
  return isWaitingSubject(stored) ? stored.replace(BEFORE_REAL_SUBJECT, "") : stored;
}
