import { MARK } from "./mark.js";
import { demand } from "./model/events.js";
import { DEAD_LETTERS } from "./picture.js";

/** Throws if a file holds what was erased, or in an encrypted store any payload in clear. */
export function checkFiles(files: Map<string, Buffer>, erased: string[], isEncrypted: boolean) {
  for (const [path, bytes] of files) {
    demand(!isEncrypted || !bytes.includes(MARK), () => `${path} holds a payload in clear`);
    if (isEncrypted || path.normalize().includes(DEAD_LETTERS)) continue;
    for (const mark of erased) demand(!bytes.includes(mark), () => `${path} holds ${mark}, which was erased`);
  }
}
