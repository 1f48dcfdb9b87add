// The limit on ids in the duplicate window. It takes minutes to reach, so it runs beside the other limits.

import { it } from "vitest";
import { expectRefusals } from "./small-heap.js";

it("on a heap of 256 MiB, ids ends in BACKPRESSURE", () => expectRefusals(256, { ids: "BACKPRESSURE" }));
