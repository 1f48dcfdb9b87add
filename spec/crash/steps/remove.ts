import { type Application, definedFields, markOf } from "../application.js";
import type { StepOf, StreamName } from "../history.js";
import type { RemoveEvent } from "../model/events.js";
import { selects } from "../model/removal.js";

async function remove(app: Application, name: StreamName, what: RemoveEvent["what"], call: () => Promise<number>) {
  const event = app.record<RemoveEvent>(name, { type: "remove", what });
  let repeated = false;
  const count = await app.persist((isRepeat) => {
    repeated = isRepeat;
    return call();
  });
  Object.assign(event, { done: true, count: repeated ? undefined : count });

  if (!what.erase || what.keep) return;
  for (const [seq, sent] of app.memories[name].sentAt) {
    const mark = selects(what, seq, sent) && markOf(sent.data);
    if (mark) app.model.erased.push(mark);
  }
  app.checkDisk();
}

export async function deleteMessage(app: Application, { stream: name, back, erase }: StepOf<"delete">) {
  const { stream } = await app.stream(name);
  const seq = Math.max(1, app.memories[name].lastSeq - back);
  await remove(app, name, { seq, erase }, async () => Number(await stream.delete(seq, { erase })));
}

export async function purge(app: Application, { stream: name, purge: { before, ...conditions } }: StepOf<"purge">) {
  const { stream } = await app.stream(name);
  const end = before === undefined ? undefined : (await app.persist(() => stream.state())).lastSeq + 1;
  const what = definedFields({ ...conditions, beforeSeq: end && Math.max(1, end - (before ?? 0)) });
  const options = Object.keys(what).some((field) => field !== "erase") ? what : { ...what, all: true as const };
  await remove(app, name, what, () => stream.purge(options));
}

export async function deleteStream(app: Application, { stream: name }: StepOf<"deleteStream">) {
  app.handles.delete(name);
  await app.change(name, { type: "deleteStream" }, () => app.store.deleteStream(name));
  app.memories[name].sentAt.clear();
  await app.check();
}
