import { checkValue, object } from "../../message/options.js";

export function check(options: unknown): void {
  if (options !== undefined) checkValue(options, object, "options");
}
