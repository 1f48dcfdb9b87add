// The one smoke test that every host runs. It is CommonJS so that Jest can load it, takes the library as arguments,
// and uses no timer, so that it also runs with fake timers installed.
//
// SMOKE in the environment holds JSON: `peer` is the command that starts a second process (peer.mjs), `lock` is the
// kind of lock that this host should get, and `codecs` are those that must work here.

// An ES module bundle has no `require`.
const [assert, { spawn }, { once }, fs, { tmpdir }, { join }, { createInterface }] = [
  "assert/strict",
  "child_process",
  "events",
  "fs",
  "os",
  "path",
  "readline",
].map((name) => process.getBuiltinModule(name));

const COUNT = 2000;
const SECRET_TEXT = "in clear only in memory";
const textOf = (n) => `message ${n} is ${SECRET_TEXT}`;
const keyed = (cipher) => ({ encryption: { key: new Uint8Array(32).fill(7), cipher } });

/** Starts the second process. `ask` sends it one request, and resolves with the result or the error's code. */
function startPeer([program, ...args]) {
  const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
  const answers = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const exited = once(child, "exit");
  return {
    async ask(...request) {
      child.stdin.write(`${JSON.stringify(request)}\n`);
      return JSON.parse((await answers.next()).value ?? '"the peer has ended"');
    },
    async end() {
      child.stdin.end();
      return (await exited)[0];
    },
  };
}

async function fill(stream) {
  for (let first = 1; first <= COUNT; first += 100) {
    const numbers = Array.from({ length: 100 }, (_, at) => first + at);
    await stream.appendBatch(numbers.map((n) => ({ subject: `s.${n % 5}`, key: `k${n % 500}`, data: textOf(n) })));
  }
  await stream.seal();
  const { blocks } = await stream.usage();
  assert.ok(blocks.filter((block) => block.sealed).length >= 3, "blocks are sealed");
}

async function countOf(stream) {
  let count = 0;
  for await (const message of stream.read()) {
    assert.equal(message.text(), textOf(message.seq));
    count++;
  }
  return count;
}

const checks = {
  async "seals, reopens and reads back, with each cipher"({ FileStore, StoreError }, dir, { peer }) {
    for (const cipher of ["aes-256-gcm", "chacha20-poly1305"]) {
      const folder = join(dir, cipher);
      let store = await FileStore.open(folder, keyed(cipher));
      await fill(await store.stream("Zürich", { blockSize: 32_768, compression: "none" }));
      await store.close();
      for (const name of fs.readdirSync(join(folder, "streams/Zürich/msgs")))
        assert.ok(!fs.readFileSync(join(folder, "streams/Zürich/msgs", name)).includes(SECRET_TEXT));
      await assert.rejects(FileStore.open(folder), (e) => e instanceof StoreError && e.code === "KEY_REQUIRED");
      store = await FileStore.open(folder, keyed(cipher));
      assert.equal(await countOf(await store.stream("Zürich")), COUNT);
      await store.close();
      assert.equal(await peer.ask("open", folder, { readOnly: true, cipher }), "ok");
      assert.equal(await peer.ask("count", "Zürich"), COUNT);
      await peer.ask("close");
    }
  },

  async "rewrites, compacts, backs up and deletes beside readers"({ FileStore }, dir, { peer }) {
    const errors = [];
    const onEvent = (event) => (event.type === "error" || event.type === "damage") && errors.push(event);
    const store = await FileStore.open(join(dir, "store"), { onEvent });
    const stream = await store.stream("S", { blockSize: 32_768 });
    const reader = await FileStore.open(join(dir, "store"), { readOnly: true, onEvent });
    await peer.ask("open", join(dir, "store"), { readOnly: true });
    await peer.ask("keepReading", "S");
    await fill(stream);
    assert.equal(await peer.ask("stopReading"), "ok");

    // The readers are now idle, after reading every block.
    const expectEverywhere = async (count) => {
      const counts = [await countOf(stream), await countOf(await reader.stream("S")), await peer.ask("count", "S")];
      assert.deepEqual(counts, [count, count, count]);
    };
    await expectEverywhere(COUNT);
    assert.equal(await stream.purge({ subject: "s.0", erase: true }), COUNT / 5);
    await expectEverywhere(COUNT * 0.8);
    await peer.ask("keepReading", "S");
    await stream.update({ compaction: {} });
    await stream.compact();
    assert.equal(await peer.ask("stopReading"), "ok");
    await expectEverywhere(400);
    assert.equal((await stream.verify()).ok, true);

    await store.backup(join(dir, "copy"));
    assert.equal(await store.deleteStream("S"), true);
    assert.equal(fs.readdirSync(join(dir, "store/streams")).join(), "");
    const copy = await FileStore.open(join(dir, "copy"));
    assert.equal(await countOf(await copy.stream("S")), 400);
    await Promise.all([copy.close(), reader.close(), store.close(), peer.ask("close")]);
    assert.deepEqual(errors, []);
  },

  async "splits cold blocks into fields"({ FileStore }, dir) {
    const store = await FileStore.open(dir);
    const stream = await store.stream("S", { blockSize: 32_768 });
    await fill(stream);
    await stream.update({ cold: { afterMs: 0 } });
    await stream.recompress();
    const sealed = (await stream.usage()).blocks.filter((block) => block.sealed);
    assert.ok(sealed.every(({ cold, codecs }) => cold && codecs.join() === "fields"));
    assert.equal((await stream.get(777)).text(), textOf(777));
    assert.equal(await countOf(stream), COUNT);
    await store.close();
  },

  async "archives to a folder and restores"({ FileStore, archive, restore }, dir) {
    const store = await FileStore.open(join(dir, "store"));
    await fill(await store.stream("S", { blockSize: 32_768 }));
    await archive(store, join(dir, "archive"));
    await store.close();
    await restore(join(dir, "archive"), join(dir, "restored"));
    const restored = await FileStore.open(join(dir, "restored"));
    assert.equal(await countOf(await restored.stream("S")), COUNT);
    await restored.close();
  },

  async "keeps a consumer's place"({ FileStore }, dir) {
    for (const expected of ["1", "2"]) {
      const store = await FileStore.open(dir);
      const stream = await store.stream("S");
      const producer = await stream.producer();
      await producer.send("s", expected);
      await producer.close();
      const deliveries = await (await stream.consumer("c")).fetch();
      assert.equal(deliveries.map((delivery) => delivery.text()).join(), expected);
      await deliveries[0].ack();
      await store.close();
    }
  },

  async "works a queue and a bucket in memory"({ FileStore }) {
    const store = await FileStore.memory();
    const [stream, bucket] = [await store.stream("JOBS"), await store.bucket("done")];
    await stream.appendBatch(["a", "b"].map((data) => ({ subject: "job", data })));
    const consumer = await stream.consumer("worker");
    const stop = new AbortController();
    const working = consumer.work((job) => bucket.put(job.text(), "yes"), { signal: stop.signal });
    await consumer.drained();
    stop.abort();
    await working;
    assert.equal((await bucket.get("b")).text(), "yes");
    await store.close();
  },

  async "appends a schedule's missed message"({ FileStore }, dir) {
    for (const year of [2030, 2031]) {
      const store = await FileStore.open(dir, { now: () => Date.UTC(year, 0, 1) });
      const stream = await store.stream("S");
      await stream.schedule("daily", { cron: "0 9 * * *", timezone: "Europe/Berlin", subject: "s" });
      assert.equal((await stream.schedules())[0].nextAt, Date.UTC(year, 0, 1, 8));
      assert.equal((await stream.state()).messages, year - 2030);
      await store.close();
    }
  },

  async "refuses a second writer, in either direction"({ FileStore }, dir, { peer, lock }) {
    const store = await FileStore.open(dir);
    const claims = fs.readdirSync(dir).filter((name) => name.startsWith("LOCK."));
    assert.equal(claims.map((name) => name.split(".")[1]).join(), lock);
    await assert.rejects(FileStore.open(dir), { code: "LOCKED" });
    assert.equal(await peer.ask("open", dir), "LOCKED");
    await store.close();
    assert.equal(await peer.ask("open", dir), "ok");
    await assert.rejects(FileStore.open(dir), { code: "LOCKED" });
    await peer.ask("close");
  },

  async "shares a store, as its holder and as a client, and takes it over"({ FileStore }, dir, { peer }) {
    const cipher = "aes-256-gcm";
    const options = { shared: true, ...keyed(cipher) };
    const holder = await FileStore.open(dir, options);
    assert.equal((await (await holder.stream("S")).append("s", textOf(1))).seq, 1);
    assert.equal(await peer.ask("open", dir, { shared: true, cipher }), "ok");
    assert.equal(await peer.ask("append", "S", textOf(2)), 2);
    await holder.close();
    assert.equal(await peer.ask("append", "S", textOf(3)), 3);

    const client = await FileStore.open(dir, options);
    const stream = await client.stream("S");
    assert.equal((await stream.append("s", textOf(4))).seq, 4);
    assert.equal(await countOf(stream), 4);
    await peer.ask("close");
    assert.equal((await stream.append("s", textOf(5))).seq, 5);
    assert.equal(await countOf(stream), 5);
    await client.close();
  },

  async "uses each codec, or says what to install"({ FileStore }, dir, { codecs }) {
    const store = await FileStore.open(dir);
    for (const compression of ["s2", "snappy", "lz4", "zstd", "gzip", "fields"]) {
      try {
        const stream = await store.stream(compression, { compression });
        await stream.append("s", "text ".repeat(100));
        await stream.seal();
        assert.equal((await stream.usage()).blocks[0].codecs[0], compression);
        assert.equal((await stream.get(1)).text().length, 500);
      } catch (error) {
        if (codecs.includes(compression) || error.code !== "UNSUPPORTED") throw error;
        assert.match(error.message, /npm install \S+/);
      }
    }
    await store.close();
  },
};

/** Resolves with "ok" if every check passes. */
exports.smoke = async (blkstore, archiving) => {
  const settings = JSON.parse(process.env.SMOKE);
  const peer = startPeer(settings.peer);
  const root = fs.mkdtempSync(join(tmpdir(), "smoke-"));
  for (const [at, [name, check]] of Object.entries(checks).entries()) {
    await check({ ...blkstore, ...archiving }, join(root, String(at)), { ...settings, peer }).catch(async (error) => {
      await peer.end();
      error.message = `${name}: ${error.message}`;
      throw error;
    });
  }
  assert.equal(await peer.end(), 0, "the peer exits cleanly");
  return "ok";
};
