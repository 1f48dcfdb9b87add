import type { Headers } from "./message.js";

/** A message, and the times at which it is appended. */
export interface Schedule {
  /** Five fields, six with the seconds first, or a name such as `@daily`. */
  cron: string;
  /** An IANA name such as `Europe/Berlin`. The default is UTC. */
  timezone?: string | undefined;
  subject: string;
  data?: string | Uint8Array | undefined;
  key?: string | undefined;
  headers?: Headers | undefined;
}
