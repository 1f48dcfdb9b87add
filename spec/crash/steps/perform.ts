import { type Application, definedFields } from "../application.js";
import type { Step, StepOf } from "../history.js";
import { append } from "./append.js";
import { consume, deleteConsumer, drain, passTime, passTimeIdly, pause } from "./consume.js";
import { displace } from "./displace.js";
import { fillAndEmpty } from "./empty.js";
import { changeKey, handOver, reopen } from "./lifetime.js";
import { retry } from "./operate.js";
import { redrive } from "./redrive.js";
import { deleteMessage, deleteStream, purge } from "./remove.js";
import { schedule } from "./schedule.js";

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
  pause,
  retry,
  redrive,
  schedule,
  deleteConsumer,
  changeKey,
  wait,
  jump,
  reopen,
  handOver,
  switchRole: (app: Application) => app.switchRole(),
  backup: (app: Application, step: StepOf<"backup">) => app.backups.start(step),
  archive: (app: Application, step: StepOf<"archive">) => app.backups.archives.start(step),
  displace,
  fillAndEmpty,
  bucket: (app: Application, step: StepOf<"bucket">) => app.bucket.write(step),
  check: (app: Application, { inEveryRole }: StepOf<"check">) => app.check(inEveryRole),
  faults: (app: Application, { rate }: StepOf<"faults">) => app.machine.injectFaults(rate),
  fillDisk: (app: Application, { freePages }: StepOf<"fillDisk">) => app.machine.fillDisk(freePages * 4096),
};

export async function perform(app: Application, step: Exclude<Step, { type: "crash" }>) {
  await performers[step.type](app, step as never);
  await app.backups.judgeIfOver();
}
