// What an operator does to a consumer beside its workers: pausing it, listing its jobs and retrying one.

import { collect } from "../../support/stores.js";
import type { Application } from "../application.js";
import type { StepOf } from "../history.js";
import { openConsumer } from "./consume.js";

export async function retry(app: Application, step: StepOf<"retry">) {
  const consumer = await openConsumer(app, step);
  const { stream } = await app.stream(step.stream);
  await app.persist(() => stream.flush());
  const list = async () => {
    if (!step.listsReadOnly || app.machine.troubled) return app.persist(() => collect(consumer.unsettled()));
    const reader = await app.openers.reader();
    const look = async () =>
      collect((await (await app.openers.storeOf(reader).stream(step.stream)).consumer(step.consumer)).unsettled());
    return app.machine.call(reader.call(look()));
  };
  const jobs = await list();
  app.record(step.stream, { type: "listed", consumer: step.consumer, jobs });

  for (const pick of step.picks) {
    // One pick in each round is of a message that may not be listed at all.
    const seq = jobs[pick % (jobs.length + 1)]?.seq ?? pick + 1;
    const event = app.record(step.stream, { type: "retry", consumer: step.consumer, seq });
    const [holder, wasTroubled] = [app.machine.writer, app.machine.troubled];
    const isRetried = await app.persist(() => consumer.retry(seq));
    // A call that was repeated may have found its own work done.
    const isFirstAttempt = holder === app.machine.writer && !wasTroubled && !app.machine.troubled;
    if (isRetried || isFirstAttempt) Object.assign(event, { isRetried });
  }
}
