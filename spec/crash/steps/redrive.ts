// Dead letters on their way back to a stream of their own. Wherever a crash comes, none is lost and none arrives twice.

import { collect } from "../../support/stores.js";
import type { Application } from "../application.js";
import type { StepOf } from "../history.js";
import { MARK } from "../mark.js";
import { demand } from "../model/events.js";
import { LETTERS, ORIGIN } from "../picture.js";

// The store's budget may evict from any stream that discards old messages.
const open = (app: Application, name: string) =>
  app.persist(() => app.store.stream(name, { blockSize: 4096, discard: "new" }));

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
  app.model.toRedrive.push(...marks);
  await app.persist(() => letters.redrive(limit === undefined ? {} : { limit }));
  if (limit !== undefined) return;
  const left = await app.persist(() => collect(letters.read()));
  demand(left.length === 0, () => `redrive left ${left.map((letter) => letter.text())}`);
}
