// The limits of docs/limits.md that are quickly reached. `limits.long.ts` has the rest.

import { describe, it } from "vitest";
import { IS_LONG } from "../support/scale.js";
import { expectRefusals } from "./small-heap.js";

describe("on a heap of 128 MiB", () => {
  it("every limit of size is refused", () =>
    expectRefusals(128, {
      name: "INVALID_NAME",
      consumerName: "INVALID_NAME",
      subject: "INVALID_SUBJECT",
      filter: "INVALID_SUBJECT",
      data: "MESSAGE_TOO_LARGE",
      key: "MESSAGE_TOO_LARGE",
      headerValues: "MESSAGE_TOO_LARGE",
      headerName: "INVALID_ARGUMENT",
      headerLineBreak: "INVALID_ARGUMENT",
      maxMessageSize: "INVALID_CONFIG",
      id: "INVALID_ARGUMENT",
      batchId: "INVALID_ARGUMENT",
      batchOfLarge: "MESSAGE_TOO_LARGE",
      batchOfTiny: "MESSAGE_TOO_LARGE",
      batchPastHeap: "MESSAGE_TOO_LARGE",
      restore: "MESSAGE_TOO_LARGE",
      batchPastDiskCap: "MESSAGE_TOO_LARGE",
      blockSize: "INVALID_CONFIG",
      maxDiskBytes: "INVALID_CONFIG",
    }));

  it.runIf(IS_LONG)("tiny appends and sends that nobody awaits are refused", () =>
    expectRefusals(128, { appends: "BACKPRESSURE", sends: "BACKPRESSURE" }),
  );
});
