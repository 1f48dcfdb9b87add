// Dead letters on their way back to a stream of their own. Wherever a crash comes, none is lost and none arrives twice.

import { collect } from "../../support/stores.js";
import type { Application } from "../application.js";
import type { StepOf } from "../history.js";
import { MARK } from "../mark.js";
import { demand } from "../model/events.js";

const [ORIGIN, LETTERS] = ["Origin", "Letters"];

// The store's budget may evict from any stream that discards old messages.
const open = (app: Application, name: string) =>
  app.persist(() => app.store.stream(name, { blockSize: 4096, discard: "new" }));

async function marksIn(app: Application, name: string) {
  const stream = await open(app, name);
  await app.persist(() => stream.flush());
  return (await app.persist(() => collect(stream.read()))).map((message) => message.text());
}

export async function redrive(app: Application, { letters: count, limit }: StepOf<"redrive">) {
  await open(app, ORIGIN);
  const letters = await open(app, LETTERS);
  const marks = await app.persist(async () => {
    // A repeat makes new letters, because those of a failed attempt may be there as well.
    const made = Array.from({ length: count }, () => `${MARK}${++app.messagesMade}#>`);
    await letters.appendBatch(made.map((data) => ({ subject: "a", data, headers: { "Dead-Letter-Stream": ORIGIN } })));
    await letters.flush();
    return made;
  });
  app.toRedrive.push(...marks);
  await app.persist(() => letters.redrive({ limit }));
  const left = await checkRedriven(app);
  demand(limit !== undefined || left.length === 0, () => `redrive left ${left}`);
}

/** Returns the marks that are still among the dead letters. */
export async function checkRedriven(app: Application) {
  if (app.toRedrive.length === 0) return [];
  const [left, moved] = [await marksIn(app, LETTERS), await marksIn(app, ORIGIN)];
  demand(new Set(moved).size === moved.length, () => `a dead letter was moved twice: ${moved}`);
  for (const mark of app.toRedrive)
    demand(left.includes(mark) || moved.includes(mark), () => `the dead letter ${mark} is lost`);
  return left;
}
