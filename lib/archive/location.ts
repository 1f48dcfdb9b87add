// Opens the target at the location that the application gave.

import type { ArchiveLocation } from "../api/archive.js";
import type { Disk } from "../disk/disk.js";
import { quote, StoreError } from "../message/errors.js";
import { checkOptions, checkValue, either, object, rule, string } from "../message/options.js";
import { checkFolder, isRemote } from "../store/options.js";
import { FolderTarget } from "./folder-target.js";
import { S3Target } from "./s3-target.js";
import type { Target } from "./target.js";

const S3_URL = /^s3:\/\/([\w.-]+)(?:\/(.*))?$/i;
const CLIENT = rule("an S3Client", (value) => typeof (value as { send?: unknown } | null)?.send === "function");

/** `signal` cuts requests short. */
export async function openTarget(location: ArchiveLocation, disk: Disk, signal?: AbortSignal): Promise<Target> {
  checkValue(location, either(string, rule("{ url, client }", object.accepts)), "location of the archive");
  if (typeof location === "string" && !isRemote(location)) return new FolderTarget(disk, checkFolder(location));
  const { url, client } = typeof location === "string" ? { url: location, client: undefined } : location;
  if (typeof location !== "string") {
    checkOptions(location, { url: string, client: CLIENT }, "the location of the archive");
    checkValue(client, CLIENT, "client in the location of the archive");
  }
  const [, bucket, prefix = ""] = S3_URL.exec(url) ?? [];
  if (bucket) return S3Target.open(bucket, prefix.split("/").filter(Boolean), client, signal);
  // A URL may hold a password.
  const problem = `An archive cannot be kept at ${quote(url?.replace(/\/\/.*@/, "//"))}`;
  const wayOut = "Give a folder or s3://bucket/prefix, and the address of any server but AWS in AWS_ENDPOINT_URL.";
  throw new StoreError("INVALID_ARGUMENT", `${problem}. ${wayOut}`);
}
