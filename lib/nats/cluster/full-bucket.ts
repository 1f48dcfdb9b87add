// Lets a full bucket take a deletion, as a local one does.
//
// The server makes no exception to `max_bytes`, so the limit is raised for that one append. Under `discard: "new"`,
// putting it back evicts nothing. Meanwhile the metadata holds the true limit, for other clients and after a crash.

import type { StreamConfig as JetStreamConfig } from "@nats-io/jetstream";
import { isBucket } from "../../kv/buckets.js";
import { codeOf } from "../../message/errors.js";
import { logicalSize } from "../../message/message.js";
import { limitOf, OWN_MAX_BYTES } from "../config.js";
import { OURS } from "../envelope.js";
import type { Outgoing } from "./connection.js";
import { unsupported } from "./errors.js";
import { checkSize, storedSubjectOf } from "./outgoing.js";
import type { Remote } from "./remote.js";
import { configOf, isOurs } from "./settings.js";

/** Another client may take the room, or put the limit back, before the deletion arrives. */
const MOST_RAISES = 3;

/** Whether these are deletions that the stream could refuse for lack of room. */
export function mayNeedRoom({ config }: Remote, messages: Outgoing[]): boolean {
  const isBounded = config.discard === "new" && limitOf(config.max_bytes) && limitOf(config.max_msgs_per_subject);
  return Boolean(isBounded) && messages.every(({ headers }) => headers.has(OURS.tombstone));
}

/** Publishes deletions. If the stream is full and holds each of their subjects, it is given room for them. */
export async function withRoom<T>(remote: Remote, deletions: Outgoing[], publish: () => Promise<T>): Promise<T> {
  let raises = 0;
  try {
    for (;;) {
      try {
        return await publish();
      } catch (error) {
        if (codeOf(error) !== "STREAM_FULL" || raises === MOST_RAISES || !(await isOwedRoom(remote, deletions)))
          throw error;
      }
      raises++;
      await raiseLimit(remote, deletions);
    }
  } finally {
    // The deletion's outcome stands. A limit that stays raised is put back by the next deletion that needs room.
    if (raises > 0) await remote.reconfigure(withTrueLimit).catch(() => {});
  }
}

async function isOwedRoom(remote: Remote, deletions: Outgoing[]): Promise<boolean> {
  const { config, connection } = remote;
  if (!config.subject_delete_marker_ttl && !isBucket(config.name, configOf(config))) return false;
  const subjects = deletions.map(({ subject }) => storedSubjectOf(remote, subject));
  if ((await Promise.all(subjects.map((subject) => remote.last(subject)))).includes(undefined)) return false;
  if (connection.isAtLeast(11) && isOurs(config)) return true;
  const what = "a deletion from a full bucket before 2.11, or from one that another client made";
  throw unsupported(what, "Raise maxBytes first");
}

async function raiseLimit(remote: Remote, deletions: Outgoing[]): Promise<void> {
  // Any headers add a fixed amount besides their bytes. The byte that stands for them here also makes up for a server
  // that refuses an exact fit.
  const sizes = deletions.map((each) => logicalSize(Buffer.byteLength(each.subject), 0, 1, checkSize(remote, each)));
  const needed = sizes.reduce((sum, size) => sum + size, (await remote.info()).state.bytes);
  await remote.reconfigure((config) => {
    if (!limitOf(config.max_bytes)) return config;
    const metadata = { [OWN_MAX_BYTES]: String(config.max_bytes), ...config.metadata };
    return { ...config, max_bytes: Math.max(config.max_bytes, needed), metadata };
  });
}

function withTrueLimit(config: JetStreamConfig): JetStreamConfig {
  const { [OWN_MAX_BYTES]: limit, ...metadata } = config.metadata ?? {};
  return limit === undefined ? config : { ...config, max_bytes: Number(limit), metadata };
}
