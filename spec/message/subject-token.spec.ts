// Checks that any text survives a trip through a subject token, and that a token never matches another text.

import { expect, it } from "vitest";
import { FileStore, parseSubjectToken, subjectToken } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";

const TEXTS = ["", "=", "==", "*", ">", ".", "a.b", "a", "A", " ", "\n", "\0", "=2A", "ann@example.com", "Zürich"];
TEXTS.push("Zu\u0308rich", "😀", "\ud83d", "\ude00\ud83d", "\ufffd", "\ufeffa", "=uD83D", "$&", "__proto__");

it("keeps plain ids, and spells the rest in one fixed way", () => {
  expect(["Ab_9-z", "", "*", "ann@example.com", "ü", "\ud83d"].map(subjectToken)).toEqual([
    "Ab_9-z",
    "=",
    "=2A",
    "ann=40example=2Ecom",
    "=C3=BC",
    "=uD83D",
  ]);
});

it("gives each text a subject of its own, from which it reads back", async () => {
  const store = await FileStore.open(tempFolder());
  const stream = await store.stream("S", { subjects: ["id.*"] });
  await stream.appendBatch(TEXTS.map((text) => ({ subject: `id.${subjectToken(text)}`, data: "" })));
  for (const text of TEXTS) {
    const found = [];
    for await (const { subject } of stream.read({ subjects: `id.${subjectToken(text)}` }))
      found.push(parseSubjectToken(subject.split(".")[1]));
    expect(found).toEqual([text]);
  }
  await store.close();
});

it("refuses what is not text, and tokens that it does not make", () => {
  const invalid = expect.objectContaining({ code: "INVALID_ARGUMENT" });
  for (const value of [undefined, null, 7, {}]) expect(() => subjectToken(value)).toThrow(invalid);
  for (const token of [7, "", "a.b", "*", "=4", "=41", "=2a", "=FF", "=u0041", "=uD83D=uDE00", "a="])
    expect(() => parseSubjectToken(token), String(token)).toThrow(invalid);
});
