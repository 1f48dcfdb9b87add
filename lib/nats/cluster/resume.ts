// Refuses to resume a bucket's watch that could miss a deletion. The server does not say whether a sequence that is gone
// was overwritten or was a deletion that it has dropped, so only age can show that nothing was dropped.

import { unsupported } from "./errors.js";
import type { NatsStream } from "./stream.js";

export async function checkResume(stream: NatsStream, from: number): Promise<void> {
  const { maxAgeMs, expiryMarkerTtlMs, maxMessagesPerSubject } = stream.config;
  const never = Number.POSITIVE_INFINITY;
  const keptMs = Math.min(maxAgeMs || never, (maxMessagesPerSubject === 1 && expiryMarkerTtlMs) || never);
  if (keptMs === never) return;
  let notBefore = Date.parse((await stream.remote.info()).created);
  for await (const { timestamp } of stream.read({ from: Math.max(1, from), reverse: true, limit: 1 }))
    notBefore = timestamp;
  if (Date.now() - notBefore < keptMs) return;
  throw unsupported(
    `a watch from revision ${from}, as it may have dropped deletions since then`,
    'Forget what the watch gave, and watch again without "from"',
  );
}
