// An operator moves, removes or replaces part of the store under its writer, and later puts it back.

import { isDeepStrictEqual } from "node:util";
import type { Application } from "../application.js";
import type { StepOf } from "../history.js";
import { demand } from "../model/events.js";
import { FOLDER } from "../openers.js";
import { append } from "./append.js";

/** Nothing that was moved, and nothing that took its place, may change. So whatever is acknowledged will be missed. */
export async function displace(app: Application, { stream: name, what, leaveCopy, appends }: StepOf<"displace">) {
  const { machine } = app;
  const { disk } = machine;
  // A client would take whatever it finds at the path for the store.
  if (app.role) return;
  await app.backups.finish();
  const { stream } = await app.stream(name);
  // A call that has passed its check and is on its way to the disk cannot be stopped.
  await machine.call(disk.idle());

  const folder = `${FOLDER}/streams/${name}`;
  // After a fault, the newest block may be one that a failed rotation left, and that the writer has not taken up.
  const isBlock = what === "block" && !machine.troubled;
  const path = what === "store" ? FOLDER : isBlock ? activeBlockIn(app, `${folder}/msgs`) : folder;
  const watched = isBlock ? `${folder}/msgs` : path;
  const files = () => [...disk.snapshot()].filter(([file]) => file.startsWith(`${watched}/`));
  const isRefused = (call: Promise<unknown>) =>
    machine.call(call).then(
      () => false,
      (error) => app.isExcused(error) || Promise.reject(error),
    );

  // A store that has to close the block for want of descriptors, now or during the step, takes an exact copy for it.
  const mayBeClosed = () => disk.faultRate > 0 || disk.wasClosedByWriter(activeBlockIn(app, `${folder}/msgs`));
  const takesCopy = what !== "store" && machine.troubled && mayBeClosed();
  const original = files();
  const putBack = machine.displace(path, leaveCopy && !takesCopy);
  try {
    const foreign = files();
    await append(app, { type: "append", stream: name, appends, deleting: undefined });
    await isRefused(stream.seal());
    demand(await isRefused(stream.flush()), () => `flush resolved with ${path} gone`);
    demand(await isRefused(app.store.close()), () => `close resolved with ${path} gone`);
    demand(isDeepStrictEqual(files(), foreign), () => `what took the place of ${path} was changed`);
  } finally {
    putBack();
  }
  demand(isDeepStrictEqual(files(), original), () => `${path} was changed after it was moved`);
  app.giveUp();
}

function activeBlockIn({ machine }: Application, folder: string) {
  const indexes = [...machine.disk.snapshot(folder).keys()].flatMap((path) => /(\d+)\.blk$/.exec(path)?.[1] ?? []);
  return `${folder}/${Math.max(...indexes.map(Number))}.blk`;
}
