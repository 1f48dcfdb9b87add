// Steps that close the store in some process, and open it again.

import type { Application } from "../application.js";
import type { StepOf } from "../history.js";
import { demand } from "../model/events.js";

async function closeClient(app: Application) {
  await app.openers.closeClient().catch((error) => app.isExcused(error) || Promise.reject(error));
}

async function closeWriter(app: Application) {
  try {
    await app.openers.close(app.machine.writer);
    app.recordForAll("flushed");
  } catch (error) {
    if (!app.isExcused(error)) throw error;
    app.recordForAll("restart");
  }
}

export async function close(app: Application) {
  const { machine } = app;
  await app.backups.finish();
  await closeClient(app);
  await closeWriter(app);
  await machine.call(machine.disk.idle());
  demand(machine.disk.openFiles === 0, () => `${machine.disk.openFiles} files are open after close`);
  demand(!machine.clock.keepsAlive, () => "a timer keeps the process alive after close");
}

export async function reopen(app: Application) {
  await close(app);
  await app.open();
}

/** The holder closes, as in a rolling restart, and the client takes over. */
export async function handOver(app: Application) {
  const { machine } = app;
  if (!machine.client) return;
  await app.backups.finish();
  // The holder may have been killed meanwhile, and then the client has taken over already.
  if (machine.crashed) return;
  machine.actor = machine.writer;
  await closeWriter(app);
  machine.promoteClient();
  await app.open();
}

export async function changeKey(app: Application, { cipher }: StepOf<"changeKey">) {
  const next = app.newEncryption(app.encryption?.cipher ?? cipher);
  const wasPlain = !app.encryption;
  if (wasPlain) {
    // Other openers would be left without the secret.
    await app.backups.finish();
    await app.openers.closeReader();
    await closeClient(app);
    await app.machine.call(app.machine.disk.idle());
  }
  app.nextEncryption = next;
  app.backups.noteInstant();
  await app.persist(() => (app.encryption ? app.store.rotateKey({ key: next.key }) : app.store.encrypt(next)));
  [app.encryption, app.nextEncryption] = [next, undefined];
  app.checkDisk();
  if (wasPlain && app.role) await app.open();
}
