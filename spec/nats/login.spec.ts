// Runs `blkstore mirror --creds` against a server whose operator, accounts and users the test makes up.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { credsAuthenticator, nkeys } from "@nats-io/transport-node";
import { describe, expect, it } from "vitest";
import { runScript } from "../consumer/rig.js";
import { tempFolder } from "../support/folders.js";
import { IS_LONG } from "../support/scale.js";
import { texts } from "../support/stores.js";
import { NEEDS_SERVERS, PEERS } from "./support/servers.js";
import { clusterStore, fill, localStore, ownServer } from "./support/stores.js";

const UNLIMITED = { subs: -1, data: -1, payload: -1 };

function jwtOf(issuer, subject, nats) {
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const claims = { iat: 1, iss: issuer.getPublicKey(), sub: subject.getPublicKey(), nats: { ...nats, version: 2 } };
  const signed = `${encode({ typ: "JWT", alg: "ed25519-nkey" })}.${encode(claims)}`;
  return `${signed}.${Buffer.from(issuer.sign(Buffer.from(signed))).toString("base64url")}`;
}

/** The text of a credentials file for a new user of the account. */
function credsIn(account) {
  const user = nkeys.createUser();
  const section = (name, text) => `-----BEGIN ${name}-----\n${text}\n------END ${name}------\n\n`;
  const jwt = jwtOf(account, user, { type: "user", ...UNLIMITED });
  return section("NATS USER JWT", jwt) + section("USER NKEY SEED", Buffer.from(user.getSeed()).toString());
}

describe.skipIf(!PEERS)(`blkstore mirror --creds${NEEDS_SERVERS}`, () => {
  it.runIf(IS_LONG)(
    "logs in with a credentials file however it was saved, and says what is wrong with any other",
    async () => {
      const [operator, system, account] = [nkeys.createOperator(), nkeys.createAccount(), nkeys.createAccount()];
      const limits = { ...UNLIMITED, conn: -1, mem_storage: -1, disk_storage: -1, streams: -1, consumer: -1 };
      const server = await ownServer("newest", {
        rest: `operator: ${jwtOf(operator, operator, { type: "operator" })}
        system_account: ${system.getPublicKey()}
        resolver: MEMORY
        resolver_preload {
          ${system.getPublicKey()}: ${jwtOf(operator, system, { type: "account" })}
          ${account.getPublicKey()}: ${jwtOf(operator, account, { type: "account", limits })}
        }`,
      });
      const [folder, file, creds] = [tempFolder(), join(tempFolder(), "user.creds"), credsIn(account)];
      const source = await (await localStore({}, folder)).stream("S");
      const mirrorWith = (contents) => {
        writeFileSync(file, contents);
        const command = new URL("../../tools/blkstore", import.meta.url);
        return runScript(command, "mirror", folder, "S", "--server", server.url, "--creds", file).ended;
      };

      for (const contents of [creds, Buffer.from(`\ufeff${creds.trim().replaceAll("\n", "\r\n")}`, "utf16le")]) {
        await fill(source, 3);
        const { status, stderr } = await mirrorWith(contents);
        expect(status, stderr).toBe(0);
      }
      const cluster = await clusterStore(server, { authenticator: credsAuthenticator(Buffer.from(creds)) });
      expect(await texts(await cluster.stream("S"))).toEqual(await texts(source));

      const stranger = credsIn(nkeys.createAccount());
      for (const [contents, cause] of [
        [stranger, /Authorization/i],
        [creds.slice(0, creds.indexOf("-----BEGIN USER")), /not a NATS credentials file/],
      ] as const) {
        const { status, stderr } = await mirrorWith(contents);
        expect([status === 0, stderr]).toEqual([false, expect.stringMatching(cause)]);
        expect(stderr).not.toMatch(/SU[A-Z2-7]{50}|eyJ/);
      }
    },
  );
});
