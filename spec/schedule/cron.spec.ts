import { expect, it } from "vitest";
import { parseCron } from "../../lib/schedule/cron.js";

const [NEW_YORK, BERLIN, LORD_HOWE] = ["America/New_York", "Europe/Berlin", "Australia/Lord_Howe"];

it.each([
  // The clocks jump forward.
  ["30 2 * * *", NEW_YORK, "03-13T12:00", ["03-14T07:00", "03-15T06:30"]],
  ["30 2,14 * * *", NEW_YORK, "03-14T00:00", ["03-14T07:00", "03-14T18:30"]],
  ["15,45 2,3 * * *", BERLIN, "03-28T00:00", ["03-28T01:00", "03-28T01:15", "03-28T01:45", "03-29T00:15"]],
  ["0 2,3 * * *", BERLIN, "03-28T00:00", ["03-28T01:00", "03-29T00:00"]],
  ["30 * * * *", NEW_YORK, "03-14T06:00", ["03-14T06:30", "03-14T07:30", "03-14T08:30"]],
  ["15 2 * * *", LORD_HOWE, "10-02T00:00", ["10-02T15:30", "10-03T15:15"]],
  ["@daily", "America/Santiago", "09-04T12:00", ["09-05T04:00", "09-06T03:00"]],
  // The clocks go back.
  ["30 1 * * *", NEW_YORK, "11-07T00:00", ["11-07T05:30", "11-08T06:30"]],
  ["30 2,14 * * *", BERLIN, "10-30T22:00", ["10-31T00:30", "10-31T13:30"]],
  ["0 45 1 * * *", LORD_HOWE, "04-03T00:00", ["04-03T14:45", "04-04T15:15"]],
  ["30 * * * *", NEW_YORK, "11-07T05:00", ["11-07T05:30", "11-07T06:30", "11-07T07:30"]],
  ["@hourly", BERLIN, "10-30T23:30", ["10-31T00:00", "10-31T01:00", "10-31T02:00"]],
  // They do neither.
  ["0 9 * * MON-FRI", "Asia/Kolkata", "01-01T00:00", ["01-01T03:30", "01-04T03:30"]],
  ["0 9 * * *", "Europe/London", "01-01T00:00", ["01-01T09:00"]],
  ["0 0 L * *", undefined, "02-01T00:00", ["02-28T00:00", "03-31T00:00"]],
])("%s in %s from %s names the same times wherever it is asked from", async (cron, zone, start, expected) => {
  const next = await parseCron(cron, zone);
  const timeOf = (text: string) => Date.parse(`2027-${text}Z`);
  let from = timeOf(start);
  for (const time of expected.map(timeOf)) {
    for (const after of [from, from + 1, Math.min(from + 2_400_000, time - 1), time - 1])
      expect(next(after)).toBe(time);
    from = time;
  }
});
