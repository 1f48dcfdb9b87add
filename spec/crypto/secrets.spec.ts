import { cpSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { inspect } from "node:util";
import { runInNewContext } from "node:vm";
import { describe, expect, it } from "vitest";
import { FileStore } from "../../lib/index.js";
import { readKeys } from "../format/reader/containers.js";
import { tempFolder } from "../support/folders.js";
import { sample } from "../support/scale.js";
import { alter, filesIn, fill, flip, range, refusal, seqs, testStore, texts } from "../support/stores.js";
import { CIPHERS, confide, KEY, MARKED_CONFIG, OTHER_KEY, reword } from "./support.js";

const cipherOf = (dir) => JSON.parse(readFileSync(join(dir, "store.json"), "utf8")).encryption.cipher;

/** The files that have come, gone or changed. */
function changedSince(before, dir) {
  const after = filesIn(dir);
  const paths = [...new Set([...before.keys(), ...after.keys()])];
  return paths.filter((path) => before.get(path)?.toString("hex") !== after.get(path)?.toString("hex"));
}

describe("a secret", () => {
  it("gives AES-256-GCM unless a cipher is named", async () => {
    const { dir } = await testStore({ encryption: { key: KEY } });
    expect(cipherOf(dir)).toBe("aes-256-gcm");
  });

  it.each([
    ["a short key", { key: KEY.subarray(1) }],
    ["a long key", { key: Buffer.concat([KEY, KEY]) }],
    ["a key in text", { key: KEY.toString("hex").slice(0, 32) }],
    ["a bare key", KEY],
    ["a bare passphrase", "open sesame"],
    ["an empty passphrase", { passphrase: "" }],
    ["an unset variable", { passphrase: undefined }],
    ["both kinds", { key: KEY, passphrase: "open sesame" }],
    ["a misspelt field", { password: "open sesame" }],
    ["an unknown cipher", { key: KEY, cipher: "aes-256-ctr" }],
    ["null", null],
  ])("is refused as %s, before a folder is made", async (_, encryption) => {
    const dir = join(tempFolder(), "store");
    const error = await refusal(FileStore.open(dir, { encryption }), "INVALID_ARGUMENT");
    expect(error.message).not.toMatch(new RegExp(`sesame|${KEY.toString("hex", 0, 8)}`));
    expect(existsSync(dir)).toBe(false);
  });

  it("may be a key made in another realm, as under Jest", async () => {
    const key = runInNewContext("Uint8Array.from(bytes)", { bytes: [...KEY] });
    const fixture = await testStore({ encryption: { key } });
    await fixture.stream.append("s", "kept");
    expect(await texts(await fixture.reopen(undefined, { encryption: { key: KEY } }))).toEqual(["kept"]);
  });

  it("is copied, so the caller may wipe it as soon as the call returns", async () => {
    const [dir, key] = [tempFolder(), Buffer.from(KEY)];
    const opening = FileStore.open(dir, { encryption: { key } });
    key.fill(0);
    await (await opening).close();
    expect(readKeys(dir, { key: KEY }).cipher).toBe("aes-256-gcm");
  });

  it("is the same passphrase however its accents are composed", async () => {
    const fixture = await testStore({ encryption: { passphrase: "caf\u00e9" } });
    await fixture.stream.append("s", "kept");
    expect(await texts(await fixture.reopen(undefined, { encryption: { passphrase: "cafe\u0301" } }))).toEqual([
      "kept",
    ]);
    await fixture.store.close();
    await refusal(fixture.open({ encryption: { passphrase: "cafe" } }), "WRONG_KEY");
  });

  it.each([false, true])("is refused for a plain store that holds data (readOnly: %s)", async (readOnly) => {
    const { dir, store, stream } = await testStore();
    await stream.append("s", "plain");
    await store.close();
    const before = filesIn(dir);
    const error = await refusal(FileStore.open(dir, { encryption: { key: KEY }, readOnly }), "INVALID_ARGUMENT");
    expect(error.message).toContain("encrypt()");
    expect(changedSince(before, dir)).toEqual([]);
  });

  it("encrypts a plain store that has no streams", async () => {
    const dir = tempFolder();
    await (await FileStore.open(dir)).close();
    await (await FileStore.open(dir, { encryption: { key: KEY } })).close();
    await refusal(FileStore.open(dir), "KEY_REQUIRED");
  });
});

describe.each(sample(CIPHERS))("a store under %s", (cipher) => {
  const encryption = { key: KEY, cipher };

  it("remembers its cipher", async () => {
    const fixture = await testStore({ encryption });
    await fill(fixture.stream, 20);
    expect(await seqs(await fixture.reopen(undefined, { encryption: { key: KEY } }))).toEqual(range(1, 20));
    expect(cipherOf(fixture.dir)).toBe(cipher);
  });

  it("changes no byte for a missing, wrong or malformed secret, though it has repairs to make", async () => {
    const fixture = await testStore({ encryption });
    await fill(fixture.stream, 20);
    await fixture.store.close();
    alter(fixture.blockPath(1), (bytes) => Buffer.concat([bytes, Buffer.from("a torn tail")]));
    flip(join(fixture.dir, "store.json.copy"), 40);
    cpSync(join(fixture.dir, "store.json"), join(fixture.dir, "store.json.tmp"));
    const before = filesIn(fixture.dir);
    for (const readOnly of [false, true]) {
      const open = (secret) => FileStore.open(fixture.dir, { encryption: secret, readOnly });
      await refusal(open(undefined), "KEY_REQUIRED");
      await refusal(open({ key: OTHER_KEY }), "WRONG_KEY");
      await refusal(open({ passphrase: KEY.toString("hex") }), "WRONG_KEY");
      await refusal(open({ key: KEY.subarray(0, 16) }), "INVALID_ARGUMENT");
      await refusal(open({ key: KEY, cipher: CIPHERS.find((other) => other !== cipher) }), "INVALID_ARGUMENT");
    }
    expect(changedSince(before, fixture.dir)).toEqual([]);
  });

  it("shows no key material in an error, an event or an inspected object", async () => {
    const passphrase = "open sesame";
    const fixture = await testStore({ encryption }, MARKED_CONFIG);
    const { store, stream, dir } = fixture;
    await confide(stream);
    await stream.seal();
    const { storeKey } = readKeys(dir, encryption);
    await store.rotateKey({ passphrase });
    const failures = [
      FileStore.open(dir, { encryption }),
      FileStore.open(dir, { key: KEY }),
      FileStore.open(dir, { passphrase }),
      FileStore.open(dir, { encryption: { passphrase } }),
      store.encrypt(encryption),
      store.rotateKey(passphrase),
      store.rotateKey({ key: KEY.subarray(0, 31) }),
    ].map((call) => call.then(expect.unreachable, (error) => error));
    const [producer, consumer] = [await stream.producer(), await stream.consumer("worker")];
    const things = [store, stream, producer, consumer, stream.read(), await consumer.fetch({ max: 1 })];
    things.push(fixture.events, await store.usage(), await Promise.all(failures));

    const everything = { depth: null, showHidden: true, getters: true, maxArrayLength: null, maxStringLength: null };
    const shown = inspect(things, everything).replace(/\s/g, "");
    expect(fixture.eventsOf("sealed")).not.toEqual([]);
    expect(shown).not.toContain("sesame");
    for (const start of [KEY, storeKey].map((key) => key.subarray(0, 6))) {
      for (const form of [start.toString("hex"), start.toString("base64"), start.join()])
        expect(shown).not.toContain(form);
    }
  });

  it("does not take a wrapped key whose tag is cut short", async () => {
    const fixture = await testStore({ encryption });
    await fixture.store.close();
    reword(join(fixture.dir, "store.json"), ({ encryption: sealing }) => {
      sealing.wrappedKey = Buffer.from(sealing.wrappedKey, "base64").subarray(0, -4).toString("base64");
    });
    await refusal(fixture.open(), "WRONG_KEY");
  });

  it("keeps its wrapped key when a plain store.json is put back over its own", async () => {
    const fixture = await testStore();
    await fill(fixture.stream, 20);
    const backup = tempFolder();
    await fixture.store.backup(backup);
    await fixture.store.encrypt(encryption);
    await fixture.store.close();
    cpSync(join(backup, "store.json"), join(fixture.dir, "store.json"));
    await refusal(fixture.open(), "KEY_REQUIRED");
    await fixture.store.close();
    expect(await seqs(await fixture.open({ encryption }))).toEqual(range(1, 20));
  });
});

describe.each(sample(CIPHERS, [1]))("rotateKey under %s", (cipher) => {
  const encryption = { key: KEY, cipher };

  it("changes only store.json and its copy, after which only the new secret opens the store", async () => {
    const fixture = await testStore({ encryption }, { blockSize: 4096 });
    await fill(fixture.stream, 100);
    await fixture.stream.seal();
    await fixture.reopen();
    const before = filesIn(fixture.dir);
    await fixture.store.rotateKey({ key: OTHER_KEY });
    expect(changedSince(before, fixture.dir)).toEqual(["store.json", "store.json.copy"]);

    await fill(fixture.stream, 10);
    await fixture.store.close();
    await refusal(fixture.open(), "WRONG_KEY");
    flip(join(fixture.dir, "store.json"), 40);
    await refusal(fixture.open(), "WRONG_KEY");
    expect(await seqs(await fixture.open({ encryption: { key: OTHER_KEY } }))).toEqual(range(1, 110));
  });

  it("takes calls in order, beside appends and a reader that is already open", async () => {
    const fixture = await testStore({ encryption });
    const reader = await FileStore.open(fixture.dir, { encryption, readOnly: true });
    const { store, stream } = fixture;
    await Promise.all([
      store.rotateKey({ passphrase: "between" }),
      store.rotateKey({ key: OTHER_KEY }),
      fill(stream, 50),
    ]);
    expect(await seqs(await reader.stream("S"))).toEqual(range(1, 50));
    await refusal(reader.rotateKey({ key: KEY }), "READ_ONLY");
    await reader.close();
    expect(await seqs(await fixture.reopen(undefined, { encryption: { key: OTHER_KEY } }))).toEqual(range(1, 50));
  });

  it("accepts the store's own cipher beside the secret, and no other", async () => {
    const fixture = await testStore({ encryption });
    const other = CIPHERS.find((each) => each !== cipher);
    await refusal(fixture.store.rotateKey({ key: OTHER_KEY, cipher: other }), "INVALID_ARGUMENT");
    const next = { key: OTHER_KEY, cipher };
    await fixture.store.rotateKey(next);
    await fixture.reopen(undefined, { encryption: next });
  });

  it("leaves the store key as it is: an old store.json and its secret read what is written later", async () => {
    const fixture = await testStore({ encryption });
    const backup = tempFolder();
    await fixture.store.backup(backup);
    await fixture.store.rotateKey({ key: OTHER_KEY });
    await fixture.stream.append("s", "later");
    const stream = await fixture.reopen(() => cpSync(join(backup, "store.json"), join(fixture.dir, "store.json")));
    expect(await texts(stream)).toEqual(["later"]);
  });
});

it("rotateKey points a plain store to encrypt", async () => {
  const { store } = await testStore();
  expect((await refusal(store.rotateKey({ key: KEY }), "INVALID_ARGUMENT")).message).toContain("encrypt");
});
