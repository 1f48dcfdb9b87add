// Refuses the calls that older servers get wrong.

import type { ConsumerInfo } from "@nats-io/jetstream";
import type { StreamConfig } from "../../api/config.js";
import { limitOf } from "../config.js";
import type { Outgoing } from "./connection.js";
import { FAULTS_MENDED_IN } from "./errors.js";
import { wholeList } from "./listing.js";
import { ROLLUP } from "./outgoing.js";
import type { Remote } from "./remote.js";
import { isTemporary } from "./temporary-consumer.js";

/** Whether `checkRollup` has to pass before these messages are sent. */
export function mayMisplaceConsumers({ connection }: Remote, messages: Outgoing[]): boolean {
  return !connection.isAtLeast(FAULTS_MENDED_IN) && messages.some(({ headers }) => headers.has(ROLLUP));
}

/** A rollup on one of a consumer's filters moves the consumer past the messages that match its others. */
export async function checkRollup(remote: Remote): Promise<void> {
  const { connection } = remote;
  const consumers = await wholeList(async (offset) => {
    type Page = { total: number; consumers: ConsumerInfo[] | null };
    const verb = `CONSUMER.LIST.${remote.name}`;
    const page = await connection.apiWhileClosing<Page>(verb, { offset }, remote.doing("appending to"));
    return { entries: (page.consumers ?? []).map(({ name, config }) => [name, config] as const), total: page.total };
  });
  if ([...consumers].some(([name, { filter_subjects = [] }]) => !isTemporary(name) && filter_subjects.length > 1))
    connection.require(FAULTS_MENDED_IN, "a rollup in a stream that has a consumer with several subjects");
}

/** A stream's first limit for each subject removes nothing from the subjects that are over it. */
export async function checkFirstSubjectLimit(remote: Remote, { maxMessagesPerSubject }: StreamConfig): Promise<void> {
  const { connection, config } = remote;
  if (!maxMessagesPerSubject || limitOf(config.max_msgs_per_subject) || connection.isAtLeast(FAULTS_MENDED_IN)) return;
  if ([...(await remote.subjects([">"])).values()].some((count) => count > maxMessagesPerSubject))
    connection.require(FAULTS_MENDED_IN, "a first maxMessagesPerSubject that some subject already exceeds");
}
