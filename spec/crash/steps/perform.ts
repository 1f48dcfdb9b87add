import { type Application, definedFields } from "../application.js";
import type { Step, StepOf } from "../history.js";
import { demand } from "../model/events.js";
import { append } from "./append.js";
import { consume, deleteConsumer, drain, passTime, passTimeIdly } from "./consume.js";
import { displace } from "./displace.js";
import { redrive } from "./redrive.js";
import { deleteMessage, deleteStream, purge } from "./remove.js";

async function update(app: Application, { stream: name, config }: StepOf<"update">) {
  const { stream } = await app.stream(name);
  const fields = definedFields(config);
  await app.change(name, { type: "configure", config: fields }, () => stream.update(fields));
}

async function upkeep(app: Application, { stream: name, job: asked, unawaited }: StepOf<"upkeep">) {
  const { stream } = await app.stream(name);
  const job = asked === "compact" && !stream.config.compaction ? "reclaim" : asked;
  if (unawaited) return app.detach(stream[job]());
  await app.persist(() => stream[job]());
  if (job === "compact") app.record(name, { type: "compacted" });
}

async function flush(app: Application, { stream: name }: StepOf<"flush">) {
  const { stream } = await app.stream(name);
  await app.persist(() => stream.flush());
  app.record(name, { type: "flushed" });
}

async function changeKey(app: Application, { cipher }: StepOf<"changeKey">) {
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

async function wait(app: Application, { ms }: StepOf<"wait">) {
  if (ms < 1000) return passTime(app, ms);
  await passTimeIdly(app, ms);
  // Unless a fault got in the way, the sync interval has done its work.
  if (!app.machine.troubled && !app.machine.isDoomed && !app.machine.crashed && !app.mayBeCompressing)
    app.recordForAll("flushed");
}

function jump(app: Application, { ms }: StepOf<"jump">) {
  app.machine.clock.jump(ms);
  app.recordForAll("timePassed");
}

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

async function reopen(app: Application) {
  await close(app);
  await app.open();
}

/** The holder closes, as in a rolling restart, and the client takes over. */
async function handOver(app: Application) {
  const { machine } = app;
  if (!machine.client) return;
  await app.backups.finish();
  machine.actor = machine.writer;
  await closeWriter(app);
  machine.promoteClient();
  await app.open();
}

const performers = {
  append,
  delete: deleteMessage,
  purge,
  update,
  upkeep,
  flush,
  deleteStream,
  consume,
  drain,
  redrive,
  deleteConsumer,
  changeKey,
  wait,
  jump,
  reopen,
  handOver,
  switchRole: (app: Application) => app.switchRole(),
  backup: (app: Application, step: StepOf<"backup">) => app.backups.start(step),
  displace,
  bucket: (app: Application, step: StepOf<"bucket">) => app.bucket.write(step),
  check: (app: Application, { inEveryRole }: StepOf<"check">) => app.check(inEveryRole),
  faults: (app: Application, { rate }: StepOf<"faults">) => app.machine.injectFaults(rate),
  fillDisk: (app: Application, { freePages }: StepOf<"fillDisk">) => app.machine.fillDisk(freePages * 4096),
};

export async function perform(app: Application, step: Exclude<Step, { type: "crash" }>) {
  await performers[step.type](app, step as never);
  await app.backups.judgeIfOver();
}
