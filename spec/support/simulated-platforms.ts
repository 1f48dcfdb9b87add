// The rules in which the file systems of Windows and macOS differ from those of Linux.

import { FileNode, type FolderNode, type SimulatedNode } from "./simulated-nodes.js";

export type Platform = "linux" | "windows" | "macos";

/** The name under which a folder holds an entry, or would hold a new one. */
export function storedName(platform: Platform, folder: FolderNode, name: string) {
  if (platform === "linux") return name;
  // HFS+ stores names decomposed, and lists them so. Neither it nor NTFS tells upper case from lower.
  const spelled = platform === "macos" ? name.normalize("NFD") : name;
  if (folder.entries.has(spelled)) return spelled;
  return [...folder.entries.keys()].find((other) => other.toLowerCase() === spelled.toLowerCase()) ?? spelled;
}

/** Whether a file, or any file below a folder, is among those that are open. */
export function holdsOpenFile(node: SimulatedNode, open: Iterable<{ node: FileNode }>) {
  const files = new Set(node instanceof FileNode ? [node] : [...node.files()].map(([, file]) => file));
  return [...open].some((handle) => files.has(handle.node));
}
