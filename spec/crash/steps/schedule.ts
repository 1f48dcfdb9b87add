// A schedule is set, removed or left alone, and then its next time comes.

import { parseCron } from "../../../lib/schedule/cron.js";
import type { Application } from "../application.js";
import type { StepOf } from "../history.js";
import { MARK } from "../mark.js";
import { demand } from "../model/events.js";
import { MINUTE_MS } from "../model/schedule-model.js";
import { observeTicks, TICKS } from "../picture.js";
import { passTimeIdly } from "./consume.js";

const CRON = "* * * * *";
// Loading the library takes real time, which would make the course of a history depend on more than its seed.
await parseCron(CRON);

export async function schedule(app: Application, { change, purges }: StepOf<"schedule">) {
  const { machine, model } = app;
  const stream = await app.persist(() => app.store.stream(TICKS, { blockSize: 4096, maxMessages: 3 }));
  const look = async () => {
    const ticks = await observeTicks(stream, (call) => app.persist(call));
    model.schedule.judge(ticks, machine.clock.now());
    return ticks;
  };
  if (change) {
    const data = change === "set" ? `${MARK}${++app.messagesMade}#>`.padEnd(1500, "t") : undefined;
    const done = model.schedule.begin(data);
    app.backups.noteInstant();
    await app.persist<unknown>(() =>
      data ? stream.schedule("tick", { cron: CRON, subject: "tick", data }) : stream.unschedule("tick"),
    );
    done();
    app.backups.noteInstant();
  }
  if (purges) await app.persist(() => stream.purge({ all: true, erase: true }));

  const before = await look();
  const start = machine.clock.now();
  await passTimeIdly(app, MINUTE_MS);
  // The minute may have outrun the disk, and a timer that is set for the past needs a millisecond.
  await passTimeIdly(app, 1);
  const after = await look();
  // A timer takes no notice of a jump, and a budget may have no room.
  const isOnTime = !machine.troubled && !app.maxDiskBytes && !app.history.steps.some(({ type }) => type === "jump");
  if (!isOnTime || machine.crashed || before.nextAt === undefined) return;
  demand(after.lastSeq > before.lastSeq && after.nextAt > start + MINUTE_MS, () => "a schedule's message is late");
}
