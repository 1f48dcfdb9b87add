// Implements a consumer's `reset` on the cluster.

import type { ConsumerConfig as JetStreamConfig } from "@nats-io/jetstream";
import type { Start } from "../../consumer/config.js";
import { quote } from "../../message/errors.js";
import { settingsOf, withExtraRoom, withNewId, withStart } from "./consumer-settings.js";
import { unsupported } from "./errors.js";
import { newestMatch } from "./pages.js";
import type { Puller } from "./pull.js";
import type { Remote } from "./remote.js";

/** Moves the consumer in one step where the server can. Otherwise the consumer is deleted and created again. */
export async function resetRemote(remote: Remote, consumer: Puller, start: Start): Promise<void> {
  const { connection } = remote;
  const { config } = await consumer.info();
  const [path, doing] = [
    `${remote.name}.${consumer.name}`,
    remote.doing(`resetting the consumer ${quote(consumer.name)} of`),
  ];
  if (connection.isAtLeast(14) && config.deliver_policy === "all" && start !== "lastPerSubject") {
    const seq = await firstSeqOf(remote, start, settingsOf(config).subjects ?? [">"]);
    await consumer.configure("update", withNewId(withExtraRoom(config, 0)));
    await connection.api(`CONSUMER.RESET.${path}`, { seq }, doing);
    return;
  }
  if (remote.config.retention === "interest") {
    const wayOut = 'Deleting the consumer would release its messages, so it takes 2.14 or later, and deliver "all"';
    throw unsupported('this reset under "interest" retention', wayOut);
  }
  // A start that is refused must not cost the consumer.
  const restarted = await startingAt(remote, config, start);
  await connection.api(`CONSUMER.DELETE.${path}`, undefined, doing);
  await consumer.configure("create", restarted);
}

/** The config of a consumer that is to be created. The server's own "last" is the last sequence, even if that is gone. */
export async function startingAt(remote: Remote, config: JetStreamConfig, start: Start): Promise<object> {
  if (start !== "last") return withStart(config, start);
  return withStart(config, { from: await firstSeqOf(remote, start, settingsOf(config).subjects ?? [">"]) });
}

async function firstSeqOf(remote: Remote, start: Exclude<Start, "lastPerSubject">, filters: string[]): Promise<number> {
  if (start === "all") return 1;
  if (typeof start === "object") return "from" in start ? Math.max(1, start.from) : remote.firstSeqSince(start.since);
  const end = (await remote.info()).state.last_seq + 1;
  const newest = start === "last" ? await Promise.all(filters.map((filter) => newestMatch(remote, filter))) : [];
  return Math.max(0, ...newest.map((message) => message?.seq ?? 0)) || end;
}
