// Measures a folder and all that is in it, as `du` does.

import { join } from "node:path";
import { codeOf, StoreError } from "../message/errors.js";
import type { Files, Footprint } from "./files.js";

export interface MeasureOptions {
  /** A path that is not wanted is left out, with all that is below it. */
  wanted?: (path: string) => boolean;
  /** Of several hard links to one file, a path that is preferred gets the size. */
  preferred?: (path: string) => boolean;
  /** The hard links that earlier calls have counted. This call adds its own. */
  linksSeen?: Set<string>;
}

/** Whether this user is not allowed at the file. */
export function isForbidden(error: unknown): boolean {
  const code = codeOf(error instanceof StoreError ? error.cause : error);
  return code === "EACCES" || code === "EPERM";
}

/**
 * Returns the size of each file and folder at or below `root`. A file with several hard links counts once, and a
 * folder that this user may not read counts without its contents.
 */
export async function measure(
  files: Files,
  root: string,
  options: MeasureOptions = {},
): Promise<Map<string, Footprint>> {
  const { wanted = () => true, preferred = () => false, linksSeen = new Set() } = options;
  const sizes = new Map<string, Footprint>();
  const links: [path: string, id: string][] = [];
  const visit = async (path: string): Promise<void> => {
    const stat = wanted(path) && (await files.stat(path, path === root).catch(unlessForbidden));
    if (!stat) return;
    sizes.set(path, { fileBytes: stat.isFolder ? 0 : stat.fileBytes, diskBytes: stat.diskBytes });
    if (stat.linkId) links.push([path, stat.linkId]);
    const names = stat.isFolder ? await files.listComposed(path).catch(unlessForbidden) : undefined;
    await Promise.all((names ?? []).map((name) => visit(join(path, name))));
  };
  await visit(root);
  links.sort(([a], [b]) => Number(preferred(b)) - Number(preferred(a)) || (a < b ? -1 : 1));
  for (const [path, id] of links) {
    if (linksSeen.has(id)) sizes.set(path, { fileBytes: 0, diskBytes: 0 });
    linksSeen.add(id);
  }
  return sizes;
}

function unlessForbidden(error: unknown): undefined {
  if (!isForbidden(error)) throw error;
}
