// Stands in for `onEvent` when the application gives none, so that failures and damage do not pass unheard.

import type { StoreEvent } from "../api/store.js";
import { codeOf, quote } from "../message/errors.js";
import { warnOnce } from "../util/warn.js";

const WAY_OUT = "Pass onEvent when you open the store to hear of each such case.";

export function warnOfEvents(): (event: StoreEvent) => void {
  const warn = warnOnce();
  return (event) => {
    if (event.type === "error") {
      const where = event.stream === undefined ? "" : ` in the stream ${quote(event.stream)}`;
      warn(`error ${codeOf(event.error)}`, `Background work failed${where}: ${event.error.message} ${WAY_OUT}`);
    } else if (event.type === "damage") {
      const { file, reason } = event.damage;
      warn("damage", `${quote(file)} is damaged: ${reason}. Run verify to learn more. ${WAY_OUT}`);
    } else if (event.type === "healed") {
      warn("healed", `${quote(event.file)} was damaged, and has been mended with nothing lost. ${WAY_OUT}`);
    }
  };
}
