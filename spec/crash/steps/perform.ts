import { type Application, definedFields } from "../application.js";
import type { Step, StepOf } from "../history.js";
import { demand } from "../model/events.js";
import { append } from "./append.js";
import { consume, deleteConsumer, drain, passTime } from "./consume.js";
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
  app.nextEncryption = next;
  await app.persist(() => (app.encryption ? app.store.rotateKey({ key: next.key }) : app.store.encrypt(next)));
  [app.encryption, app.nextEncryption] = [next, undefined];
  app.checkDisk();
}

async function wait(app: Application, { ms }: StepOf<"wait">) {
  if (ms < 1000) return passTime(app, ms);
  // Simulated time passes at once, so the disk is given its chance on both sides.
  await app.machine.call(app.machine.disk.idle());
  await passTime(app, ms);
  await app.machine.call(app.machine.disk.idle());
  // Unless a fault got in the way, the sync interval has done its work.
  if (!app.machine.troubled && !app.machine.isDoomed && !app.mayBeCompressing) app.recordForAll("flushed");
}

function jump(app: Application, { ms }: StepOf<"jump">) {
  app.machine.clock.jump(ms);
  app.recordForAll("timePassed");
}

export async function close(app: Application) {
  const { machine } = app;
  try {
    await machine.call(app.store.close());
    app.recordForAll("flushed");
  } catch (error) {
    if (!app.isExcused(error)) throw error;
    app.recordForAll("restart");
  }
  await machine.call(machine.disk.idle());
  demand(machine.disk.openFiles === 0, () => `${machine.disk.openFiles} files are open after close`);
  demand(!machine.clock.keepsAlive, () => "a timer keeps the process alive after close");
}

async function reopen(app: Application) {
  await close(app);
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
  displace,
  bucket: (app: Application, step: StepOf<"bucket">) => app.bucket.write(step),
  check: (app: Application) => app.check(),
  faults: (app: Application, { rate }: StepOf<"faults">) => app.machine.injectFaults(rate),
  fillDisk: (app: Application, { freePages }: StepOf<"fillDisk">) => app.machine.fillDisk(freePages * 4096),
};

export async function perform(app: Application, step: Exclude<Step, { type: "crash" }>) {
  await performers[step.type](app, step as never);
}
