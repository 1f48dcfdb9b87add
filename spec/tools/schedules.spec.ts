import { expect, it } from "vitest";
import { json, numbers, ok, withStore } from "./support.js";

it("shows a stream's schedules with its settings", async () => {
  const dir = await numbers(1);
  const yearly = { cron: "0 9 1 1 *", timezone: "Asia/Tokyo", subject: "report" };
  await withStore(dir, async (store) => {
    await (await store.stream("S")).schedule("yearly", { ...yearly, data: Uint8Array.of(255) });
  });
  for (const command of ["info", "config"])
    expect(await ok([command, dir, "S"])).toMatch(/yearly +0 9 1 1 \* +Asia\/Tokyo +report +\d{4}-01-01T00:00:00/);
  expect((await json(["info", dir, "S"])).schedules).toMatchObject([{ ...yearly, name: "yearly", base64: "/w==" }]);
});
